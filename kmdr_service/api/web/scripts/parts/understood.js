// What the server understood of a data file.

import { h, set } from "../dom.js";
import { count, number, percent, plural } from "../format.js";
import { classColour, PALETTE } from "../plots/colours.js";
import { facts } from "./blocks.js";
import { table } from "./table.js";

const MOST_COLUMNS = 200;
const MOST_VALUES = 6;
const MANY_CLASSES = 30;

/** A data set's or a model's input columns: { name, values } if categorical, or else { name, feature }. */
export function inputColumns(record) {
  const categories = new Map(Object.entries(record.categories));
  const names =
    record.columns ?? Array.from({ length: record.features }, (_, i) => `Feature ${i + (record.index_base ?? 1)}`);
  let feature = 0;
  return names.map((name) => {
    const column = { name, values: categories.get(name), feature };
    feature += column.values?.length ?? 1;
    return column;
  });
}

/** Whether the labels look like a quantity rather than classes. */
export function isContinuous({ has_labels, classes }) {
  if (!has_labels || !classes) return has_labels;
  if (!classes.every((label) => typeof label === "number")) return false;
  return classes.length > (classes.every(Number.isInteger) ? 100 : MANY_CLASSES);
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

function columnTable(dataset) {
  const all = inputColumns(dataset);
  const content = ({ values, feature }) =>
    values
      ? values.slice(0, MOST_VALUES).join(", ") + (values.length > MOST_VALUES ? ", …" : "")
      : `${number(dataset.low[feature])} to ${number(dataset.high[feature])}`;
  const columns = [
    { title: "Column", cell: (column) => column.name },
    { title: "Read as", cell: ({ values }) => (values ? plural(values.length, "category", "categories") : "number") },
    { title: "Values", kind: "prose", cell: content },
  ];
  return [
    table("Columns", columns, all.slice(0, MOST_COLUMNS)),
    all.length > MOST_COLUMNS && h("small", `The first ${MOST_COLUMNS} of ${count(all.length)} columns.`),
  ];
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
    classes && !isContinuous(dataset) && classTable(dataset),
    columnTable(dataset),
  ];
}
