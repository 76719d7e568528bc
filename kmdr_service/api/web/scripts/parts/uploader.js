// Sends a data file, with the options that settle how it is read, and goes on to its data set.

import { failure } from "../activity.js";
import { path, upload } from "../api.js";
import { fill, h, set } from "../dom.js";
import { bytes } from "../format.js";
import { go } from "../routes.js";
import { disclosure } from "./blocks.js";
import { checkBox, choicesIn, field, listIn, menu, textBox } from "./fields.js";

/** The files sent from this tab, by data set, so that one can be read again with other options. */
export const sentFiles = new Map();

function inputFor(schema, value) {
  if (schema.type === "boolean") return checkBox(value);
  const choices = choicesIn(schema)?.map((choice) => [choice, choice || "automatic"]);
  if (choices) return menu(choices, String(value ?? ""));
  return textBox(schema.type === "array" ? value?.join(", ") : value);
}

function valuesOf(schema, input) {
  if (schema.type === "boolean") return input.checked ? ["true"] : [];
  return schema.type === "array" ? listIn(input.value) : [input.value].filter(Boolean);
}

/**
 * `status` shows progress and refusals; `options` is the form, with a field for each column option in the server's
 * OpenAPI `description`. `file` is the one that "Read again" sends.
 */
export function uploader({ title, description, given = {}, file = null, signal }) {
  const controls = description.paths["/v1/datasets"].post.parameters
    .filter(({ name }) => name !== "filename")
    .sort((a, b) => (a.schema.type === "boolean") - (b.schema.type === "boolean")) // a switch takes a whole line
    .map(({ name, schema }) => ({ name, schema, input: inputFor(schema, given[name]) }));
  const typed = () => controls.flatMap(({ name, schema, input }) => valuesOf(schema, input).map((it) => [name, it]));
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
        controls.map(({ name, schema, input }) => field(name, input, schema.description)),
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
