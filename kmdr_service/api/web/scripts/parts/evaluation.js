// Scores a model on any stored data set, or starts a job that predicts its rows.

import { action, actionButton } from "../activity.js";
import { path, post } from "../api.js";
import { fill, h, set } from "../dom.js";
import { plural } from "../format.js";
import { go } from "../routes.js";
import { card, notice, stats, warnings } from "./blocks.js";
import { datasetPicker, isTrainingData } from "./picker.js";
import { titleOf } from "./records.js";
import { measuresOf, scoreCards, weighting } from "./scores.js";

const SEEN = "The model was trained on these rows, so it will do worse on new ones.";

/** The `card` with the form, and the place of its `plots`. */
export async function evaluationSection(model, signal) {
  const [messages, figures, plots] = [h("div.stack"), h("div.stack", set({ role: "status" })), h("div.cards")];
  const { element, menu, picked, addButton } = await datasetPicker(model, null, messages, signal);

  async function evaluate() {
    fill(figures);
    fill(plots);
    const dataset = picked();
    const evaluation = await post(path("models", model.id, "evaluate"), { dataset_id: dataset.id }, signal);
    const seen = isTrainingData(dataset, model) && notice("warn", SEEN);
    fill(figures, stats(measuresOf(evaluation)), seen, warnings(evaluation.warnings));
    fill(
      plots,
      scoreCards(evaluation, `${plural(evaluation.rows, "row")} of ${titleOf(dataset)}${weighting(evaluation)}`, model),
    );
  }

  async function predict() {
    if (!form.reportValidity()) return;
    const job = await post(path("jobs"), { kind: "predict", model_id: model.id, dataset_id: menu.value }, signal);
    go("jobs", job.id);
  }

  const form = h(
    "form.stack",
    set({ submit: action(messages, evaluate) }),
    element,
    h("div.row", h("button", "Evaluate"), actionButton("Predict its rows", messages, predict), addButton),
  );
  return { card: card("Score on a data set", "Evaluating needs its labels", form, messages, figures), plots };
}
