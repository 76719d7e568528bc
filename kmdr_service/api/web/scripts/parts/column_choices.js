// Menus for a table's label and for the kind of each column.

import { fill, h } from "../dom.js";
import { count, sentence } from "../format.js";
import { KIND_LABELS, labelOf } from "../wording.js";
import { field, menu, textBox } from "./fields.js";
import { table } from "./table.js";
import { COLUMN_NAME } from "./understood.js";

const MOST_SHOWN = 200;
const NO_LABEL = "none";
const OTHER_LABELS = Object.entries({ "": "Automatic", [NO_LABEL]: "No label: find outliers" });

/** For each of the columns that the `given` options name, its place and that option. */
function namedIn(given, names) {
  const placeOf = (text) =>
    [names.indexOf(text), names.findIndex((name) => name.toLowerCase() === text.trim().toLowerCase()), text - 1].find(
      (place) => place in names,
    );
  const placesOf = (text) => (placeOf(text) === undefined ? text.split(",") : [text]).map(placeOf);
  const entriesOf = (option) =>
    [given[option] ?? []]
      .flat()
      .flatMap(placesOf)
      .map((place) => [place, option]);
  return new Map([...Object.keys(KIND_LABELS), "label"].flatMap(entriesOf).filter(([place]) => place !== undefined));
}

/**
 * `found` has each column's `name` and, if the file could be read, its `kind`. `given` are the options that it was read
 * with, and `details` further columns for the table. `read()` gives the choices as the pairs of a query.
 */
export function columnChoices(found, given, details = []) {
  const names = found.map((column) => column.name);
  const kinds = namedIn(given, names);
  const isGiven = new Set(kinds.keys());
  const first = found.findIndex((column, place) => column.kind === "label" || kinds.get(place) === "label");
  const labels = [...names.map((name, place) => [String(place), name]), ...OTHER_LABELS];
  const label = menu(labels, given.no_label ? NO_LABEL : first < 0 ? "" : String(first));
  const [filter, list] = [textBox(), h("div.stack")];
  kinds.delete(first);

  function kindMenu({ name, kind, place }) {
    if (label.value === String(place)) return h("b", labelOf("label"));
    const own = kind && kind !== "label" && !isGiven.has(place) ? `${sentence(kind)} (found)` : "Automatic";
    const choice = menu([["", own], ...Object.entries(KIND_LABELS)], kinds.get(place));
    choice.ariaLabel = `Kind of ${name}`;
    choice.addEventListener("input", () => kinds.set(place, choice.value));
    return choice;
  }

  function showColumns() {
    const matches = found
      .map((column, place) => ({ ...column, place }))
      .filter(({ name }) => name.toLowerCase().includes(filter.value.trim().toLowerCase()));
    const columns = [COLUMN_NAME, { title: "Kind", cell: kindMenu }, ...details];
    const more = matches.length > MOST_SHOWN && h("small", `The first ${MOST_SHOWN} of ${count(matches.length)}.`);
    fill(list, table("Columns", columns, matches.slice(0, MOST_SHOWN)), more);
  }

  function read() {
    // Two columns of one name can only be told apart by their numbers.
    const nameOf = (place) =>
      names.indexOf(names[place]) === names.lastIndexOf(names[place]) ? names[place] : place + 1;
    const others = [...kinds].filter(([place, option]) => option && String(place) !== label.value);
    const own = label.value === NO_LABEL ? ["no_label", "true"] : label.value && ["label", nameOf(Number(label.value))];
    return [own, ...others.map(([place, option]) => [option, nameOf(place)])].filter(Boolean);
  }

  label.addEventListener("input", showColumns);
  filter.addEventListener("input", showColumns);
  showColumns();
  return {
    label,
    labelField: field(labelOf("label"), label, "The column to predict"),
    element: h("div.stack.kinds", found.length > MOST_SHOWN && field("Find a column", filter), list),
    read,
  };
}
