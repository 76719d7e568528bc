// Everything about a finished model, for the job's view and the model's own.

import { apiDescription, find, path } from "../api.js";
import { h, set } from "../dom.js";
import { boundaryCard } from "../plots/boundary.js";
import { notice, warnings } from "./blocks.js";
import { downloadCard } from "./downloads.js";
import { evaluationSection } from "./evaluation.js";
import { columnsCard, headline, reportCards, trainingCard } from "./report.js";
import { scoreFileCard } from "./score_file.js";
import { tryRowCards } from "./try_row.js";

/** An imported model's report holds whatever its file did, which may be nothing. */
function described(report, model) {
  const notes = warnings([report.warnings].flat().filter((text) => typeof text === "string"));
  try {
    const training = [trainingCard(report), columnsCard(report)];
    return { top: [headline(report), notes], plots: reportCards(report, model), training };
  } catch {
    return { top: [notice("idle", "This model came without a training report."), notes] };
  }
}

/** Leads to the card that scores a file, which is far down. */
export function scoreFileButton() {
  const click = () => {
    document.querySelector("#score-file").scrollIntoView({ block: "center" });
    document.querySelector("#score-file button").focus();
  };
  return h("button.primary", set({ type: "button", click }), "Score a file");
}

/** `model` is null if it has been deleted. */
export async function results(model, report, signal) {
  const { top, plots, training } = described(report, model);
  if (!model) return [top, notice("idle", "The model has been deleted."), h("div.cards", plots, training)];
  const [sample, evaluation, description] = await Promise.all([
    model.dataset_id ? find(path("datasets", model.dataset_id, "sample"), signal) : null,
    evaluationSection(model, signal),
    apiDescription(),
  ]);
  const [tryRow, command] = tryRowCards(model, sample, signal);
  return [
    top,
    h("div.cards", sample && boundaryCard(model, sample, signal), plots),
    h("div.cards", scoreFileCard(model, description, signal), evaluation.card),
    evaluation.plots,
    h("div.cards", tryRow, h("div.stack", downloadCard(model, signal), command), training),
  ];
}
