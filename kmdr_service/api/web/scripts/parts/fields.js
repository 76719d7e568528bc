// Labelled inputs.

import { breakable, h, set } from "../dom.js";

let fieldsMade = 0;

export function field(title, input, hint) {
  input.id = `field-${++fieldsMade}`;
  if (hint) input.setAttribute("aria-describedby", `${input.id}-hint`);
  return h(
    "div.field",
    set({ class: input.type === "checkbox" && "switch" }),
    h("label", set({ for: input.id }), breakable(title)),
    input,
    hint && h("small", set({ id: `${input.id}-hint` }), hint),
  );
}

export const textBox = (value, placeholder) =>
  h("input", set({ value, placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: "false" }));

export const searchBox = (value, input) =>
  h("input", set({ type: "search", value, input, maxlength: 255, placeholder: "Words of a name, a tag or an id" }));

export const checkBox = (checked) => h("input", set({ type: "checkbox", checked: Boolean(checked) }));

/** `choices` are [value, title] pairs. */
export const menuOptions = (choices, chosen) =>
  choices.map(([value, title]) => h("option", set({ value, selected: value === chosen }), title));

export const menu = (choices, chosen) => h("select", menuOptions(choices, chosen));

/** The values that a parameter's JSON schema lists, after "" if it may be left out; else undefined. */
export function choicesIn(schema) {
  const [first, second] = schema.anyOf ?? [];
  const values = first?.type === "boolean" ? ["true", "false"] : first?.enum;
  return schema.enum ?? (values && second.type === "null" ? ["", ...values] : undefined);
}

/** Values with commas between. One that holds a comma stands in double quotes. */
export const listIn = (text) =>
  [...text.matchAll(/\s*"((?:[^"]|"")*)"\s*(?=,|$)|[^,]+/g)]
    .map(([plain, quoted]) => quoted?.replaceAll('""', '"') ?? plain.trim())
    .filter(Boolean);

export const listText = (values) =>
  values.map((value) => (/^"|,/.test(value) ? `"${value.replaceAll('"', '""')}"` : value)).join(", ");

/** Text that is no number goes to the server as it is, which says what is wrong with it. */
export const numberIn = (text) => (text.trim() && Number.isFinite(Number(text)) ? Number(text) : text);
