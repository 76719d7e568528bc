// A box to try a row, and the same request as a curl command.

import { action } from "../activity.js";
import { path, post } from "../api.js";
import { fill, h, set } from "../dom.js";
import { day, number, percent, plural } from "../format.js";
import { card, facts, warnings } from "./blocks.js";
import { commandBox } from "./command.js";
import { field, menu, numberIn, textBox } from "./fields.js";
import { inputColumns } from "./understood.js";

const MOST_FIELDS = { named: 200, numbered: 24 };
const MOST_UNBOUNDED = 24; // more fields scroll, so that the button stays in sight
const MOST_CHOICES = 200; // a category with more values is typed
const MOST_PROBABILITIES = 5;
const QUOTED = /"(?:[^"\\]|\\["\\nt])*"/g;
const CELLS = new RegExp(`${QUOTED.source}|[^\\s,]+`, "g");

// Stored rows may be float32, whose 0.1 is 0.10000000149 as a double.
function shortest(value) {
  const short = typeof value === "number" ? Number(value.toPrecision(7)) : value;
  return Math.fround(short) === value ? short : value;
}

const firstValue = ({ values, isDate, isText }) =>
  values?.[0] ?? (isText ? "" : isDate ? day(Date.now() / 86_400_000) : 0);

/** An empty cell is a blank. The server reads the rest as it does in a file: 1,5 or $1,200.50 or 14 Mar 2021. */
function cellIn(text, { values, isDate, isText } = {}) {
  if (values || isText) return text;
  return text.trim() ? (isDate ? text : numberIn(text)) : null;
}

function inputFor(column) {
  if (column.isText) return h("textarea", set({ rows: 5 }));
  if (!(column.values?.length <= MOST_CHOICES)) return textBox(firstValue(column), "blank");
  return menu([...new Set([...column.values, ""])].map((value) => [value, value || "(blank)"]));
}

function fieldForEach(columns) {
  const inputs = columns.map(inputFor);
  const fields = columns.map((column, index) => field(column.name, inputs[index], column.isDate && "A date"));
  return {
    element: h("div.fields", set({ class: fields.length > MOST_UNBOUNDED && "bounded" }), fields),
    read: () => inputs.map((input, index) => cellIn(input.value, columns[index])),
    write: (row) => inputs.forEach((input, index) => (input.value = row[index] ?? "")),
  };
}

function oneLine(columns) {
  const input = h("textarea", set({ rows: 5, spellcheck: "false" }));
  const write = (row) => (input.value = row.map((value) => JSON.stringify(value)).join(", "));
  const read = () => {
    const line = input.value.replace(/^ *\[|]? *\n*$/g, "");
    const cells = /[;\t]/.test(line.replace(QUOTED, "")) ? line.split(/[;\t]/) : (line.match(CELLS) ?? []);
    const text = (cell) => (/^".*"$/.test(cell) ? JSON.parse(cell) : cell);
    return cells.map((cell, index) => (cell.trim() === "null" ? null : cellIn(text(cell), columns[index])));
  };
  write(columns.map(firstValue));
  return {
    element: field(
      "Values",
      input,
      `${plural(columns.length, "value")}, with commas or spaces between, or semicolons or tabs beside decimal commas; null is a blank`,
    ),
    read,
    write,
  };
}

/** As in LIBSVM text, and counted as the training file did. */
function pairs({ index_base: base }) {
  const input = h("textarea", set({ rows: 5, spellcheck: "false" }));
  const read = () => {
    const cells = (input.value.match(/[^\s,]+/g) ?? []).map((pair) => pair.split(":"));
    return { indices: cells.map(([index]) => index - base), values: cells.map(([, value]) => numberIn(value ?? "")) };
  };
  const write = ({ indices, values }) =>
    (input.value = indices.map((index, at) => `${index + base}:${shortest(values[at])}`).join(" "));
  return { element: field("Values", input, `Pairs of index:value, counting from ${base ?? 0}`), read, write };
}

function answerTo(model, { predictions: [prediction], scores: [score], probabilities, classes, device }, truth) {
  const write = model.task === "regression" ? number : String;
  const chances = (probabilities?.[0] ?? []).map((chance, index) => [String(classes[index]), chance]);
  const likeliest = chances.sort((a, b) => b[1] - a[1]).slice(0, MOST_PROBABILITIES);
  return h(
    "div.answer",
    h("small", "Prediction"),
    h("strong", model.task === "one_class" ? (prediction > 0 ? "inlier" : "outlier") : write(prediction)),
    facts([
      truth !== undefined && model.task !== "one_class" && ["In the data", write(truth)],
      model.task !== "regression" && typeof score === "number" && ["Score", number(score)],
      ...likeliest.map(([label, chance]) => [`Probability of ${label}`, percent(chance)]),
      ["Answered by", device === "cuda" ? "the GPU" : "the CPU"],
    ]),
  );
}

/** `sample` holds rows of the training data, or is null. */
export function tryRowCards(model, sample, signal) {
  const url = path("models", model.id, "predict");
  const columns = inputColumns(model);
  const isShort = columns.length <= MOST_FIELDS[model.columns ? "named" : "numbered"];
  const editor = model.sparse ? pairs(model) : isShort ? fieldForEach(columns) : oneLine(columns);
  const command = commandBox(url);
  const messages = h("div.stack");
  const answer = h("div.stack", set({ role: "status" }));
  let truth;

  function onChange(label) {
    truth = label;
    fill(answer);
    command.show({ rows: [editor.read()] });
  }

  function takeRow(index) {
    editor.write(model.sparse ? sample.rows[index] : sample.rows[index].map(shortest));
    onChange(sample.labels?.[index]);
  }

  async function predict() {
    const row = JSON.stringify(editor.read());
    const result = await post(url, { rows: [editor.read()] }, signal);
    if (row === JSON.stringify(editor.read())) fill(answer, answerTo(model, result, truth), warnings(result.warnings));
  }

  const another = () => takeRow(Math.floor(Math.random() * sample.rows.length));
  const form = h(
    "form.stack",
    set({ input: () => onChange(), submit: action(messages, predict) }),
    editor.element,
    h(
      "div.row",
      h("button.primary", "Predict"),
      sample && h("button", set({ type: "button", click: another }), "Take a row from the data"),
    ),
    messages,
    answer,
  );
  if (sample) takeRow(0);
  else onChange();
  return [card("Try a row", null, form), card("The same with curl", null, command.element)];
}
