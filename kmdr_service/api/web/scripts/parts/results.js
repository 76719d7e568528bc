// Everything about a finished model, for the job's view and the model's own.

import { find, get, path } from "../api.js";
import { h } from "../dom.js";
import { boundaryCard } from "../plots/boundary.js";
import { notice } from "./blocks.js";
import { downloadCard } from "./downloads.js";
import { evaluationSection } from "./evaluation.js";
import { columnsCard, headline, reportCards, trainingCard } from "./report.js";
import { tryRowCards } from "./try_row.js";

const DATASETS_OFFERED = 50;

/** An imported model's report holds whatever its file did, which may be nothing. */
function described(report) {
  try {
    const training = [trainingCard(report), columnsCard(report)];
    return { top: headline(report), plots: reportCards(report), training };
  } catch {
    return { top: notice("idle", "This model came without a training report.") };
  }
}

/** `model` is null if it has been deleted. */
export async function results(model, report, signal) {
  const { top, plots, training } = described(report);
  if (!model) return [top, notice("idle", "The model has been deleted."), h("div.cards", plots, training)];
  const [sample, datasets] = await Promise.all([
    model.dataset_id ? find(path("datasets", model.dataset_id, "sample"), signal) : null,
    get(`${path("datasets")}?limit=${DATASETS_OFFERED}`, signal),
  ]);
  return [
    top,
    h("div.cards", sample && boundaryCard(model, sample, signal), plots),
    h("div.cards", tryRowCards(model, sample, signal), downloadCard(model), training),
    evaluationSection(model, datasets.items, signal),
  ];
}
