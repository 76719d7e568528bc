// The form that starts a job.

import { action } from "../activity.js";
import { path, post } from "../api.js";
import { h, set } from "../dom.js";
import { MEASURES, TASKS } from "../format.js";
import { go } from "../routes.js";
import { disclosure } from "./blocks.js";
import { commandBox } from "./command.js";
import { checkBox, choicesIn, field, listIn, menu, numberIn, textBox } from "./fields.js";
import { MAIN_FIELDS, MORE_FIELDS } from "./plan_fields.js";

const FIRST_GRID = { C: [0.1, 1, 10, 100], gamma: [0.01, 0.1, 1, 10] };

const valueAt = (object, place) => place.reduce((part, key) => part?.[key], object);

function putAt(object, place, value) {
  place.slice(0, -1).reduce((part, key) => (part[key] ??= {}), object)[place.at(-1)] = value;
}

function inputFor(spec, plan, schemas) {
  if (spec.isSwitch) return checkBox(plan[spec.name]);
  const schema = schemas[spec.at[0] === "search" ? "Search" : "Params"].properties[spec.name] ?? {};
  const value = valueAt({ ...plan, search: plan.search ?? { grid: FIRST_GRID } }, spec.at) ?? schema.default;
  const choices = spec.choices ?? choicesIn(schema);
  if (schema.type === "boolean") return checkBox(value);
  if (choices)
    return menu(
      choices.map((it) => [it, TASKS[it] ?? MEASURES[it]?.title ?? (it || spec.placeholder || "none")]),
      value === "roc_auc" ? "auc" : value,
    );
  const text = Array.isArray(value) ? value.join(", ") : value instanceof Object ? JSON.stringify(value) : value;
  return textBox(text, spec.placeholder ?? schema.default ?? "none");
}

function parsed(spec, value) {
  if (typeof value === "boolean" || spec.isText) return value;
  if (spec.isList) return listIn(value).map(numberIn);
  if (!spec.isJson) return numberIn(value);
  try {
    return JSON.parse(value);
  } catch {
    return value; // a word, or a slip that the server will name
  }
}

/** `plan` holds the first values, and `schemas` the components of the server's OpenAPI description. */
export function planForm(dataset, plan, schemas, signal) {
  const controls = [...MAIN_FIELDS, ...MORE_FIELDS].map((spec) => {
    const input = inputFor(spec, plan, schemas);
    const element = field(spec.title, input, spec.hint);
    if (spec.isWide) element.classList.add("double");
    return { spec, input, element };
  });
  const fieldsOf = (specs) =>
    h(
      "div.fields",
      controls.filter((it) => specs.includes(it.spec)).map((it) => it.element),
    );
  const valueOf = ({ input }) => (input.type === "checkbox" ? input.checked : input.value.trim());
  const messages = h("div.stack");
  const command = commandBox(path("jobs"));
  // A grid from the API may range over more than this form has fields for.
  const otherAxes = Object.entries(plan.search?.grid ?? {}).filter(([name]) => !(name in FIRST_GRID));

  function request() {
    const body = { dataset_id: dataset.id };
    for (const control of controls.filter((it) => !it.element.hidden && valueOf(it))) {
      if (control.spec.at) putAt(body, control.spec.at, parsed(control.spec, valueOf(control)));
      else body.search = { grid: Object.fromEntries(otherAxes) };
    }
    return body;
  }

  function update() {
    const values = Object.fromEntries(controls.map((control) => [control.spec.name, valueOf(control)]));
    for (const { spec, element } of controls)
      element.hidden = Boolean(spec.isManual && values.auto) || (spec.when ? !spec.when(values, dataset) : false);
    command.show(request());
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
      go("jobs", (await post(path("jobs"), request(), signal)).id);
    } catch (error) {
      markFaults(error.pointers ?? []);
      throw error;
    }
  }

  const form = h(
    "form.stack",
    set({ input: update, submit: action(messages, start) }),
    fieldsOf(MAIN_FIELDS),
    otherAxes.length > 0 &&
      h("small", `A search also ranges over ${otherAxes.map(([name]) => name).join(", ")}, as before.`),
    disclosure("More parameters", fieldsOf(MORE_FIELDS)),
    disclosure("The same with curl", command.element),
    messages,
    h("div.row", h("button.primary", "Start training")),
  );
  update();
  return form;
}
