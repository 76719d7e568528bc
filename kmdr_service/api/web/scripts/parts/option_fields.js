// Fields for the options that say how a file is read. They come from the server's own description of a route.

import { h } from "../dom.js";
import { KIND_LABELS, labelOf } from "../wording.js";
import { checkBox, choicesIn, field, listIn, listText, menu, textBox } from "./fields.js";

const NO_OPTIONS = ["model_id", "filename", "name", "tags"];
const CHOICE_TITLES = { "": "Automatic", true: "Yes", false: "No", ".": "Point", ",": "Comma" };

/** The options that name columns. */
export const COLUMN_OPTIONS = ["label", "no_label", ...Object.keys(KIND_LABELS)];

function inputFor(schema, value) {
  if (schema.type === "boolean") return checkBox(value);
  const choices = choicesIn(schema)?.map((choice) => [choice, CHOICE_TITLES[choice] ?? choice]);
  if (choices) return menu(choices, String(value ?? ""));
  return textBox(schema.type === "array" ? listText(value ?? []) : value);
}

function valuesOf(schema, input) {
  if (schema.type === "boolean") return input.checked ? ["true"] : [];
  return schema.type === "array" ? listIn(input.value) : [input.value].filter(Boolean);
}

/** For the `parameters` of an OpenAPI operation. `read()` gives the pairs of a query. */
export function optionFields({ parameters }, { given = {}, without = [] } = {}) {
  const controls = parameters
    .filter(({ name }) => ![...NO_OPTIONS, ...without].includes(name))
    .sort((a, b) => (a.schema.type === "boolean") - (b.schema.type === "boolean")) // a switch takes a whole line
    .map((parameter) => ({ ...parameter, input: inputFor(parameter.schema, given[parameter.name]) }));
  const fields = controls.map((it) => field(labelOf(it.name), it.input, it.description ?? it.schema.description));
  return {
    element: [h("div.fields", fields), h("small", "Put commas between several values.")],
    read: () => controls.flatMap(({ name, schema, input }) => valuesOf(schema, input).map((it) => [name, it])),
  };
}
