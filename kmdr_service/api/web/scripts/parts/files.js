// The user's files: choosing or dropping one, getting it again after an edit, sending it and saving one.

import { sendFile } from "../api.js";
import { fill, h, set } from "../dom.js";
import { bytes } from "../format.js";
import { notice } from "./blocks.js";

const SAVING_MS = 60_000;
const entries = new WeakMap(); // of dropped files, which lead to their place on disk

/** A button that opens the file chooser. */
export function fileButton(selector, title, onFile) {
  const input = h("input", set({ type: "file", hidden: true, change }));

  function change() {
    if (input.files.length) onFile(input.files[0]);
    input.value = ""; // or choosing the same file again, once mended, would go unnoticed
  }

  return [h(selector, set({ type: "button", click: () => input.click() }), title), input];
}

/** The whole window takes the file: a `.drop` zone only shows where. */
export function acceptDrops(onFile, messages, signal) {
  const highlight = (isOn) => document.body.classList.toggle("dragging", isOn);

  function drop({ dataTransfer: { files, items } }) {
    highlight(false);
    const entry = items[0]?.webkitGetAsEntry();
    if (files.length > 1) fill(messages, notice("bad", "Drop one file at a time."));
    else if (entry?.isDirectory) fill(messages, notice("bad", "That is a folder; drop a file."));
    else if (files.length) {
      entries.set(files[0], entry);
      onFile(files[0]);
    }
  }

  addEventListener("dragover", (event) => highlight(event.dataTransfer.types.includes("Files")), { signal });
  addEventListener("dragleave", () => highlight(false), { signal });
  addEventListener("drop", drop, { signal });
}

/** `file` as it is now. A browser cannot read a chosen file once it has changed, and must ask for it again. */
export async function upToDate(file, messages, name = file.name) {
  const entry = entries.get(file);
  const latest = entry ? await new Promise((resolve) => entry.file(resolve, () => resolve(file))) : file;
  const start = await latest
    ?.slice(0, 1)
    .arrayBuffer()
    .catch(() => null);
  if (start) {
    entries.set(latest, entry);
    return latest;
  }
  const reason = file ? `${name} has changed.` : `The page does not have ${name} at hand.`;
  return new Promise((resolve, reject) => {
    const cancel = () => reject(new Error(`${reason} Try again, and choose it.`));
    const input = h("input", set({ type: "file", hidden: true, cancel, change: () => resolve(input.files[0]) }));
    fill(messages, notice("idle", `${reason} Choose it again; your settings stay.`), input);
    input.click();
  });
}

/** Like `sendFile`, but for one file at a time, with its progress and a button to stop in `status`. */
export function sender(status, signal) {
  let stopping = new AbortController();
  return async (url, file, query, headers) => {
    stopping.abort();
    const stop = (stopping = new AbortController());
    const text = h("span", set({ role: "status" }), `Sending ${file.name} (${bytes(file.size)})…`);
    const bar = h("progress", set({ value: 0, "aria-label": "Upload" }));
    const stopButton = h("button", set({ type: "button", click: () => stop.abort() }), "Stop");
    const onProgress = (fraction) => {
      bar.value = fraction;
      if (fraction === 1) text.textContent = `Reading ${file.name}…`;
    };
    fill(status, h("div.card", h("div.heading", text, stopButton), bar));
    status.scrollIntoView({ block: "nearest" });
    try {
      return await sendFile(url, file, query, { headers, onProgress, signal: AbortSignal.any([signal, stop.signal]) });
    } finally {
      if (stop === stopping) fill(status);
    }
  };
}

export function save(file) {
  const href = URL.createObjectURL(file);
  h("a", set({ href, download: file.name })).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}
