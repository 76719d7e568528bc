// What the server understood of a data file.

import { breakable, h, set } from "../dom.js";
import { count, day, number, percent, plural } from "../format.js";
import { classColour, PALETTE } from "../plots/colours.js";
import { facts } from "./blocks.js";
import { table } from "./table.js";

const MOST_COLUMNS = 200;
const MOST_VALUES = 6;

/** A data set's or a model's input columns: { name, feature, isDate, isText }, with `values` for a category. */
export function inputColumns(record) {
  if (record.sparse) return []; // there may be millions
  const categories = new Map(Object.entries(record.categories));
  const names =
    record.columns ?? Array.from({ length: record.features }, (_, i) => `Feature ${i + (record.index_base ?? 1)}`);
  let feature = 0;
  return names.map((name) => {
    const [isDate, isText] = [record.dates.includes(name), record.texts.includes(name)];
    const column = { name, values: categories.get(name), feature, isDate, isText };
    feature += column.values?.length ?? 1;
    return column;
  });
}

function classTable({ classes, class_counts: counts, rows }) {
  const colour = (index) => classColour(classes.length <= PALETTE.length ? index : 0);
  const share = (index) => percent(counts[index] / rows);
  const bar = (index) => h("div.share", set({ style: { "--share": share(index), "--colour": colour(index) } }));
  const columns = [
    { title: "Class", cell: String },
    { title: "Rows", kind: "number", cell: (_, index) => count(counts[index]) },
    { title: "Share", kind: "number", cell: (_, index) => share(index) },
    { title: "", cell: (_, index) => bar(index) },
  ];
  return table("Classes", columns, classes);
}

export const COLUMN_NAME = { title: "Column", kind: "column", cell: (line) => breakable(line.name) };
const BLANKS = { title: "Blanks", kind: "number", cell: (line) => count(line.blanks) };

/** A line for each of `lines`, which have a name and a kind. `details` are further columns of the table. */
export function columnTable(lines, details) {
  const columns = [COLUMN_NAME, { title: "Kind", kind: "figure", cell: (line) => line.kind }, ...details];
  return [
    table("Columns", columns, lines.slice(0, MOST_COLUMNS)),
    lines.length > MOST_COLUMNS && h("small", `The first ${MOST_COLUMNS} of ${count(lines.length)} columns.`),
  ];
}

export const doneDetails = [BLANKS, { title: "What was done", kind: "prose", cell: (line) => line.done }];

/** The blanks and the values of a data set's columns, as columns of a table. */
export function columnDetails(dataset) {
  const inputs = new Map(inputColumns(dataset).map((column) => [column.name, column]));

  function content({ values, feature, isDate, isText }) {
    if (isText) return "its words are features";
    if (!values) return [dataset.low[feature], dataset.high[feature]].map(isDate ? day : number).join(" to ");
    const some = values.slice(0, MOST_VALUES).map((value) => value || "(blank)");
    return some.join(", ") + (values.length > MOST_VALUES ? ", …" : "");
  }

  const cell = ({ name, note }) => [note, inputs.has(name) && content(inputs.get(name))].filter(Boolean).join(": ");
  return [BLANKS, { title: "Values", kind: "prose", cell }];
}

/** Arrays, LIBSVM text and the sets that release 0.1.0 stored have features only. */
export function plainColumns(dataset) {
  if (dataset.sparse) return h("p", `Sparse rows of ${plural(dataset.features, "number")}.`);
  const lines = inputColumns(dataset).map(({ name, values }) => ({ name, kind: values ? "category" : "number" }));
  return columnTable(lines, columnDetails(dataset));
}

export function understood(dataset) {
  const { classes, has_labels: hasLabels } = dataset;
  const kinds = classes ? plural(classes.length, "different value") : "over 1,000 different values";
  return [
    facts([
      ["Format", dataset.format],
      ["Rows", count(dataset.rows)],
      ["Features", count(dataset.features)],
      ["Label", hasLabels ? [dataset.label, dataset.label && ", with ", kinds] : "none"],
    ]),
    classes && dataset.task === "classification" && classTable(dataset),
  ];
}
