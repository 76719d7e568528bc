// What the page calls the API's options and parameters, in its forms and in the server's messages.

import { h } from "./dom.js";
import { sentence } from "./format.js";

/** The options that give a column its kind. */
export const KIND_LABELS = {
  numeric: "Number",
  categorical: "Category",
  date: "Date",
  text: "Text",
  id: "Identifier",
  weight: "Row weight",
  group: "Group",
  order: "Order in time",
  drop: "Left out",
};

const LABELS = new Map(
  Object.entries({
    ...KIND_LABELS,
    label: "Label",
    no_label: "No label",
    skip_unlabelled: "Skip rows without a label",
    blank: "Also blank",
    day_first: "Day first",
    strict: "Strict",
    header_line: "Header line",
    separator: "Separator",
    decimal: "Decimal mark",
    encoding: "Encoding",
    sheet: "Sheet",
    index_base: "First index",
    n_features: "Number of features",
    sparse: "Sparse rows",
    keep: "Columns to keep",
    name: "Name",
    tags: "Tags",
    auto: "Auto",
    task: "Task",
    kernel: "Kernel",
    scaling: "Scaling",
    n_subsamples: "Sub-samples, k",
    subsample_size: "Rows in each, m",
    test_fraction: "Test fraction",
    refine: "Refine to the exact SVM",
    max_vectors: "Most support vectors",
    search: "Search",
    folds: "Folds",
    scoring: "Scoring",
    class_weight: "Class weights",
    feature_weights: "Column weights",
    positive_label: "Positive class",
    threshold: "Threshold",
    missing: "Blanks and new values",
    formulation: "Formulation",
    max_steps: "Most steps",
    max_time: "Time limit",
    pair_selection: "Pair selection",
    subsamples_per_task: "Solves per task",
    random_state: "Seed",
    probability: "Calibrate probabilities",
  }),
);

export const labelOf = (name) => LABELS.get(name) ?? name;

const KINDS = Object.keys(KIND_LABELS).join("|");
// Advice that only a program could follow, and what a person does in its place.
const ADVICE = [
  [/^body: /, ""],
  [/; GET \/v1\/\w+ lists them$/, "; it may have been deleted"],
  [/; send Authorization: Bearer KEY$/, ""],
  [/see GET \/v1\/cluster$/, "see Workers"],
  [new RegExp(`(?:([Nn])ame (?:it|the column)|the column) in (?:the option )?(?=\`(?:${KINDS})\`)`, "g"), setKind],
];

function setKind(_, initial) {
  return `${initial === "N" ? "Set" : "set"} the column's kind to `;
}

// Quoted text comes first, since it is the user's and stays as it is. The rest are the ways in which a name is written.
const NAMES = [
  /(?<!\w)'[^'\n]*'(?!\w)|"[^"\n]*"/,
  /`(\w+)`/,
  /(?<=^|; )(?:params\.|search\.(?:grid\.)?)?(\w+)(?:\.[^\s:]+)?(?=: )/,
  /\b([a-z]+(?:_[a-z]+)+)\b(?![.-]\w)/,
];
const NAME = new RegExp(NAMES.map((pattern) => pattern.source).join("|"), "g");

/** A message of the server's, as text and as elements for the names of fields. */
export function reworded(message) {
  const advised = ADVICE.reduce((text, rule) => text.replace(...rule), message);
  // Only a plain first word is capitalised: a message may begin with a parameter's name or an id.
  const text = /^(the|this|there|these|a|an|no|waiting|models) /.test(advised) ? sentence(advised) : advised;
  const parts = [];
  let end = 0;
  for (const { 0: whole, index, 1: marked, 2: field, 3: bare } of text.matchAll(NAME)) {
    const name = marked ?? field ?? bare;
    if (!(marked || LABELS.has(name) || (field && whole !== field))) continue;
    parts.push(text.slice(end, index), h("b", labelOf(name)));
    end = index + whole.length;
  }
  return [...parts, text.slice(end)];
}
