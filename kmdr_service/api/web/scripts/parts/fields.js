// Labelled inputs.

import { h, set } from "../dom.js";

let fieldsMade = 0;

export function field(title, input, hint) {
  input.id = `field-${++fieldsMade}`;
  if (hint) input.setAttribute("aria-describedby", `${input.id}-hint`);
  return h(
    "div.field",
    set({ class: input.type === "checkbox" && "switch" }),
    h("label", set({ for: input.id, title }), title),
    input,
    hint && h("small", set({ id: `${input.id}-hint` }), hint),
  );
}

export const textBox = (value, placeholder) =>
  h("input", set({ value, placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: "false" }));

export const checkBox = (checked) => h("input", set({ type: "checkbox", checked: Boolean(checked) }));

/** `choices` are [value, title] pairs. */
export const menu = (choices, chosen) =>
  h(
    "select",
    choices.map(([value, title]) => h("option", set({ value, selected: value === chosen }), title)),
  );

/** The values that a parameter's JSON schema lists, after "" if it may be left out; else undefined. */
export function choicesIn(schema) {
  const [first, second] = schema.anyOf ?? [];
  const values = first?.type === "boolean" ? ["true", "false"] : first?.enum;
  return schema.enum ?? (values && second.type === "null" ? ["", ...values] : undefined);
}

/** A button that opens the file chooser. */
export function fileButton(selector, title, onFile) {
  const input = h("input", set({ type: "file", hidden: true, change }));

  function change() {
    if (input.files.length) onFile(input.files[0]);
    input.value = ""; // or choosing the same file again, once mended, would go unnoticed
  }

  return [h(selector, set({ type: "button", click: () => input.click() }), title), input];
}

export const listIn = (text) =>
  text
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);

/** Text that is no number goes to the server as it is, which says what is wrong with it. */
export const numberIn = (text) => (text.trim() && Number.isFinite(Number(text)) ? Number(text) : text);
