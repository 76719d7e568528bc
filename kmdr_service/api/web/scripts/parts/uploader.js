// Sends a data file, with the options that settle how it is read, and goes on to its data set.

import { failure } from "../activity.js";
import { path, upload } from "../api.js";
import { fill, h, set } from "../dom.js";
import { bytes } from "../format.js";
import { go } from "../routes.js";
import { disclosure } from "./blocks.js";
import { checkBox, field, listIn, menu, textBox } from "./fields.js";

const automatic = (...values) => [["", "automatic"], ...values.map((value) => [value, value])];
const OPTIONS = [
  { name: "label", hint: "The column to predict", placeholder: "the last" },
  { name: "drop", hint: "Columns to leave out", isList: true },
  { name: "categorical", hint: "Columns to code one-hot", isList: true },
  { name: "weight", hint: "The column of row weights" },
  { name: "header_line", hint: "The line of the names, or 0", placeholder: "automatic" },
  { name: "separator", hint: "Between columns", placeholder: "automatic" },
  { name: "decimal", hint: "The decimal mark", choices: automatic(".", ",") },
  { name: "encoding", hint: "Such as cp1252 or utf-16", placeholder: "utf-8" },
  { name: "sheet", hint: "Of a workbook" },
  { name: "index_base", hint: "LIBSVM text: the first index", choices: automatic("0", "1") },
  { name: "n_features", hint: "LIBSVM text: the width", placeholder: "automatic" },
  { name: "no_label", hint: "The table has no label column", isSwitch: true },
];

/** The files sent from this tab, by data set, so that one can be read again with other options. */
export const sentFiles = new Map();

function inputFor(option, value) {
  if (option.isSwitch) return checkBox(value);
  if (option.choices) return menu(option.choices, String(value ?? ""));
  return textBox(option.isList ? value?.join(", ") : value, option.placeholder);
}

function valuesOf(option, input) {
  if (option.isSwitch) return input.checked ? ["true"] : [];
  return option.isList ? listIn(input.value) : [input.value].filter(Boolean);
}

/** `status` shows progress and refusals; `options` is the form. `file` is the one that "Read again" sends. */
export function uploader({ title, given = {}, file = null, signal }) {
  const inputs = OPTIONS.map((option) => inputFor(option, given[option.name]));
  const typed = () => OPTIONS.flatMap((option, i) => valuesOf(option, inputs[i]).map((value) => [option.name, value]));
  const status = h("div.stack");
  const again = h("div.row", set({ hidden: !file }), h("button", "Read again"));
  const options = disclosure(
    title,
    h(
      "form.stack",
      set({ submit }),
      h("small", "Give a column by its name, or by its number counted from 1. Put commas between several."),
      h(
        "div.fields",
        OPTIONS.map((option, i) => field(option.name, inputs[i], option.hint)),
      ),
      again,
    ),
  );
  let stopping = new AbortController();

  function submit(event) {
    event.preventDefault();
    if (file) send(file);
  }

  async function send(chosen, query, pairs = typed()) {
    file = chosen;
    stopping.abort();
    const stop = (stopping = new AbortController());
    const text = h("span", set({ role: "status" }), `Sending ${file.name} (${bytes(file.size)})…`);
    const bar = h("progress", set({ value: 0, "aria-label": "Upload" }));
    const cancel = () => {
      stop.abort();
      fill(status);
    };
    const onProgress = (fraction) => {
      bar.value = fraction;
      if (fraction === 1) text.textContent = `Reading ${chosen.name}…`;
    };
    fill(status, h("div.card", h("div.heading", text, h("button", set({ click: cancel }), "Stop")), bar));
    try {
      const either = AbortSignal.any([signal, stop.signal]);
      const dataset = await upload(path("datasets"), chosen, pairs, { onProgress, signal: either });
      sentFiles.set(dataset.id, chosen);
      go("datasets", dataset.id, query);
    } catch (error) {
      if (stop.signal.aborted) return;
      fill(status, failure(error));
      again.hidden = false;
      options.open ||= error.status === 422;
    }
  }

  return { status, options, send };
}
