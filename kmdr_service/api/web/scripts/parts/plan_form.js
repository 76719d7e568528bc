// The form that starts a job.

import { action } from "../activity.js";
import { path, post } from "../api.js";
import { h, set } from "../dom.js";
import { MEASURES, TASKS } from "../format.js";
import { go, remember, remembered } from "../routes.js";
import { labelOf } from "../wording.js";
import { disclosure } from "./blocks.js";
import { commandBox } from "./command.js";
import { checkBox, choicesIn, field, listIn, listText, menu, numberIn, textBox } from "./fields.js";
import { FIRST_FIELDS, MAIN_FIELDS, MORE_FIELDS } from "./plan_fields.js";

const FIRST_GRID = { C: [0.1, 1, 10, 100], gamma: [0.01, 0.1, 1, 10] };
const DECIMAL_COMMA = /^(-?0|-?\d+(?!,\d{3}$)),(\d+)$/; // but not 1,000, which reads two ways

const valueAt = (object, place) => place.reduce((part, key) => part?.[key], object);

function putAt(object, place, value) {
  place.slice(0, -1).reduce((part, key) => (part[key] ??= {}), object)[place.at(-1)] = value;
}

function inputFor(spec, dataset, plan, schemas) {
  if (spec.isSwitch) return checkBox(plan[spec.name]);
  const schema = schemas[spec.at[0] === "search" ? "Search" : "Params"].properties[spec.name] ?? {};
  const value = valueAt({ ...plan, search: plan.search ?? { grid: FIRST_GRID } }, spec.at) ?? schema.default;
  const choices = spec.choices?.(dataset) ?? choicesIn(schema);
  const titleOf = (choice) => (spec.isText ? choice : (TASKS[choice] ?? MEASURES[choice]?.title ?? choice));
  if (schema.type === "boolean") return checkBox(value);
  if (choices)
    return menu(
      choices.map((it) => [it, titleOf(it) || spec.usual?.(dataset) || spec.placeholder || "none"]),
      value === "roc_auc" ? "auc" : String(value),
    );
  const text =
    Array.isArray(value) && spec.isList ? listText(value) : value instanceof Object ? JSON.stringify(value) : value;
  return textBox(text, spec.placeholder ?? schema.default ?? "none");
}

function parsed(spec, value) {
  if (spec.isList) return spec.isText ? listIn(value) : listIn(value).map(numberIn);
  if (typeof value === "boolean" || spec.isText) return value;
  if (!spec.isJson) return numberIn(value.replace(DECIMAL_COMMA, "$1.$2"));
  try {
    return JSON.parse(value);
  } catch {
    return value; // a word, or a slip that the server will name
  }
}

const valueOf = ({ input }) => (input.type === "checkbox" ? input.checked : input.value.trim());

function controlsFor(dataset, plan, schemas) {
  const typed = remembered() ?? {};
  return [...FIRST_FIELDS, ...MAIN_FIELDS, ...MORE_FIELDS].map((spec) => {
    const input = inputFor(spec, dataset, plan, schemas);
    if (spec.name in typed) input[input.type === "checkbox" ? "checked" : "value"] = typed[spec.name];
    return { spec, input, element: field(spec.title ?? labelOf(spec.name), input, spec.hint) };
  });
}

/**
 * `reading` is the data set's, whose changes are applied before a job starts. `plan` holds the first values, and
 * `schemas` the components of the server's OpenAPI description.
 */
export function planForm(dataset, { choices, settled }, plan, schemas, signal) {
  const controls = controlsFor(dataset, plan, schemas);
  const fieldsOf = (specs) => controls.filter((it) => specs.includes(it.spec)).map((it) => it.element);
  const messages = h("div.stack");
  const command = commandBox(path("jobs"));
  // A grid from the API may range over more than this form has fields for.
  const otherAxes = Object.entries(plan.search?.grid ?? {}).filter(([name]) => !(name in FIRST_GRID));

  function request() {
    const body = { dataset_id: dataset.id, task: dataset.task ?? undefined };
    for (const control of controls.filter((it) => !it.element.hidden && valueOf(it))) {
      if (control.spec.at) putAt(body, control.spec.at, parsed(control.spec, valueOf(control)));
      else body.search = { grid: Object.fromEntries(otherAxes) };
    }
    return body;
  }

  function update() {
    const typed = Object.fromEntries(controls.map((control) => [control.spec.name, valueOf(control)]));
    const values = { ...typed, task: typed.task || dataset.task };
    for (const { spec, element } of controls)
      element.hidden = Boolean(spec.isManual && values.auto) || (spec.when ? !spec.when(values, dataset) : false);
    command.show(request());
    return typed;
  }

  function forgetLabel() {
    for (const { spec, input } of controls.filter((it) => it.spec.isAboutLabel)) {
      input.value = "";
      if (spec.usual) input.options[0].text = "As the label suggests";
      if (spec.name === "positive_label") input.length = 1; // the classes are not known until the file is read again
    }
  }

  function markFaults(pointers) {
    for (const { spec, input } of controls) {
      const isFaulty = spec.at && pointers.some((pointer) => `${pointer}/`.startsWith(`#/${spec.at.join("/")}/`));
      input.ariaInvalid = isFaulty ? "true" : null;
      if (isFaulty) input.closest("details")?.setAttribute("open", "");
    }
    form.querySelector("[aria-invalid]")?.focus();
  }

  async function start() {
    try {
      dataset = await settled(messages);
      remember(update());
      go("jobs", (await post(path("jobs"), request(), signal)).id);
    } catch (error) {
      markFaults(error.pointers ?? []);
      throw error;
    }
  }

  const form = h(
    "form.stack",
    set({ input: () => remember(update()), submit: action(messages, start) }),
    h("div.fields.roomy", choices && choices.labelField, fieldsOf(FIRST_FIELDS)),
    h("div.fields", fieldsOf(MAIN_FIELDS)),
    otherAxes.length > 0 &&
      h("small", `A search also ranges over ${otherAxes.map(([name]) => name).join(", ")}, as before.`),
    disclosure("More parameters", h("div.fields", fieldsOf(MORE_FIELDS))),
    disclosure("The same with curl", command.element),
    messages,
    h("div.row", h("button.primary", "Start training")),
  );
  if (choices) choices.label.addEventListener("input", forgetLabel);
  update();
  return form;
}
