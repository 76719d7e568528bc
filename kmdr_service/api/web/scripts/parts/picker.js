// A menu of records that reaches all of them, however many there are.

import { debounced, failure } from "../activity.js";
import { get, jsonOf, path } from "../api.js";
import { fill, h, set } from "../dom.js";
import { moment, plural } from "../format.js";
import { field, menuOptions, searchBox } from "./fields.js";
import { fileButton, sender } from "./files.js";
import { titleOf } from "./records.js";

const MOST_OFFERED = 50;

/** `chosen` is a record to start with, or null. `picked()` gives the one that is picked. */
export async function picker(section, title, { chosen, filter, describe, signal }) {
  const [menu, messages] = [h("select", set({ required: true })), h("div.stack")];
  const onTyping = debounced(() => load().catch((error) => fill(messages, failure(error))));
  const search = searchBox("", onTyping);
  const searchField = field("Search", search, " ");
  let records = [];
  search.ariaLabel = `Search for a ${title.toLowerCase()}`;

  async function load() {
    const q = search.value;
    const page = await get(`${path(section)}?${new URLSearchParams({ ...filter, q, limit: MOST_OFFERED })}`, signal);
    if (q !== search.value) return;
    records = chosen && !q ? [chosen, ...page.items.filter((it) => it.id !== chosen.id)] : page.items;
    const choices = records.map((it) => [it.id, `${titleOf(it)} (${describe(it)})`]);
    fill(menu, menuOptions(choices, menu.value));
    fill(searchField.lastChild, page.next ? `The menu has the newest ${MOST_OFFERED}` : `${records.length} found`);
    fill(messages);
  }

  async function pick(record) {
    [chosen, search.value] = [record, ""];
    await load();
    menu.value = record.id;
  }

  await load();
  return {
    element: [h("div.fields.roomy", field(title, menu), searchField), messages],
    menu,
    pick,
    picked: () => records[menu.selectedIndex],
  };
}

/** Also if it is another reading of the same file. */
export const isTrainingData = (dataset, model) =>
  dataset.id === model.dataset_id || (dataset.file_crc32 !== null && dataset.file_crc32 === model.file_crc32);

function labelOption({ task, columns, label }) {
  if (task === "one_class") return [["no_label", "true"]];
  return columns && label ? [["label", label]] : [];
}

/** Of the data sets to score `model` on. Its `addButton` stores a test file, and picks it. */
export async function datasetPicker(model, chosen, messages, signal) {
  const describe = (it) =>
    `${isTrainingData(it, model) ? "training data" : plural(it.rows, "row")}, ${moment(it.created_at)}`;
  const choice = await picker("datasets", "Data set", { chosen, filter: { state: "ready" }, describe, signal });
  const send = sender(messages, signal);
  const add = (file) =>
    send(path("datasets"), file, labelOption(model))
      .then(jsonOf)
      .then(choice.pick)
      .catch((error) => fill(messages, failure(error)));
  return { ...choice, addButton: fileButton("button", "Add a test file", add) };
}
