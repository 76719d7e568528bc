// Chooses the rows on which some models are to be compared.

import { action } from "../activity.js";
import { find, get, path, post } from "../api.js";
import { h, set } from "../dom.js";
import { card, heading, link } from "../parts/blocks.js";
import { datasetPicker } from "../parts/picker.js";
import { titleOf } from "../parts/records.js";
import { recipe } from "../parts/report.js";
import { table } from "../parts/table.js";
import { address, go } from "../routes.js";

const COLUMNS = [
  { title: "Model", kind: "name", cell: (model) => link(address("models", model.id), titleOf(model)) },
  { title: "Parameters", cell: (model) => recipe(model.report) },
  { title: "Trained on", optional: true, cell: (model) => model.dataset_name ?? "–" },
];
const ROWS =
  "On a test file, the models are scored as they are. On their training data, a fifth is held out, and a model that " +
  "has seen those rows is trained again without them, with its own parameters.";

export async function compareView({ query, signal }) {
  const models = await Promise.all(query.getAll("model").map((id) => get(path("models", id), signal)));
  if (models.length < 2)
    return heading("Compare models", ["Tick two or more under ", link(address("models"), "Models"), "."]);
  const first = models.find((model) => model.dataset_id) ?? models[0];
  const trainedOn = first.dataset_id && (await find(path("datasets", first.dataset_id), signal));
  const messages = h("div.stack");
  const { element, menu, addButton } = await datasetPicker(first, trainedOn, messages, signal);

  async function start() {
    const request = { kind: "compare", model_ids: models.map((model) => model.id), dataset_id: menu.value };
    go("jobs", (await post(path("jobs"), request, signal)).id);
  }

  const buttons = h("div.row", h("button.primary", "Compare"), addButton);
  return [
    heading("Compare models"),
    h("div.card", table("Models", COLUMNS, models)),
    card("On which rows", ROWS, h("form.stack", set({ submit: action(messages, start) }), element, messages, buttons)),
  ];
}
