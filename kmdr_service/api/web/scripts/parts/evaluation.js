// Scores a model on any stored data set, or starts a job that predicts its rows.

import { action, actionButton } from "../activity.js";
import { path, post } from "../api.js";
import { fill, h, set } from "../dom.js";
import { moment, plural } from "../format.js";
import { go } from "../routes.js";
import { card, stats, warnings } from "./blocks.js";
import { field, menu } from "./fields.js";
import { measuresOf, scoreCards } from "./scores.js";

export function evaluationSection(model, datasets, signal) {
  const ready = datasets.filter((dataset) => dataset.state === "ready");
  if (!ready.length) return null;
  const title = (it) =>
    `${it.filename ?? it.id} (${it.id === model.dataset_id ? "its training data" : moment(it.created_at)})`;
  const choice = menu(ready.map((dataset) => [dataset.id, title(dataset)]));
  const [messages, figures, plots] = [h("div.stack"), h("div.stack", set({ role: "status" })), h("div.cards")];

  async function evaluate() {
    fill(figures);
    fill(plots);
    const name = choice.selectedOptions[0].text;
    const evaluation = await post(path("models", model.id, "evaluate"), { dataset_id: choice.value }, signal);
    fill(figures, stats(measuresOf(evaluation)), warnings(evaluation.warnings));
    fill(plots, scoreCards(evaluation, `${plural(evaluation.rows, "row")} of ${name}`));
  }

  async function predict() {
    const job = await post(path("jobs"), { kind: "predict", model_id: model.id, dataset_id: choice.value }, signal);
    go("jobs", job.id);
  }

  const form = h(
    "form.stack",
    set({ submit: action(messages, evaluate) }),
    field("Data set", choice),
    h("div.row", h("button", "Evaluate"), actionButton("Predict its rows", messages, predict)),
  );
  return [
    card("Score on a data set", "Add a test file under Train, then choose it here", form, messages, figures),
    plots,
  ];
}
