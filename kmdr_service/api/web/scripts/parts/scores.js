// A model's scores on rows that it did not train on.

import { h } from "../dom.js";
import { count, MEASURES, number, percent, plural } from "../format.js";
import { confusionMatrix } from "../plots/heat.js";
import { precisionRecallPlot, residualPlot, rocPlot } from "../plots/curves.js";
import { card, notice } from "./blocks.js";
import { table } from "./table.js";
import { thresholdCard } from "./threshold.js";

const NARROW_MATRIX = 10;
const LARGEST_MATRIX = 32;
const MOST_CONFUSIONS = 50;

/** What follows the name of the rows or of a measure, if the rows have weights. */
export const weighting = (evaluation) => (evaluation.weighted ? ", weighted" : "");
export const measureTitle = (evaluation, name) => `${MEASURES[name].title}${weighting(evaluation)}`;

/** [title, text] for each of `names` that the evaluation has. */
export const measuresOf = (evaluation, names = Object.keys(MEASURES)) =>
  names
    .filter((name) => (evaluation[name] ?? null) !== null)
    .map((name) => [measureTitle(evaluation, name), MEASURES[name].write(evaluation[name])]);

function commonConfusions({ classes, confusion_matrix: matrix }) {
  const mistakes = matrix.flatMap((line, truth) =>
    line.flatMap((rows, guess) => (rows && truth !== guess ? [{ truth, guess, rows }] : [])),
  );
  if (!mistakes.length) return h("p.empty", "No row was misclassified.");
  const columns = [
    { title: "True class", cell: ({ truth }) => String(classes[truth]) },
    { title: "Predicted", cell: ({ guess }) => String(classes[guess]) },
    { title: "Rows", kind: "number", cell: ({ rows }) => count(rows) },
  ];
  return table("Confusions", columns, mistakes.sort((a, b) => b.rows - a.rows).slice(0, MOST_CONFUSIONS));
}

function confusionCard(evaluation, rows) {
  const size = evaluation.classes.length;
  if (size > LARGEST_MATRIX) return card("Most common confusions", rows, commonConfusions(evaluation));
  const unknown = evaluation.unknown_labels;
  const element = card(
    "Confusion matrix",
    rows,
    confusionMatrix(evaluation),
    unknown &&
      notice(
        "warn",
        `Not shown, and counted as wrong: ${plural(unknown.rows, "row")} with a label that the model never saw, such as ${unknown.examples[0]}.`,
      ),
  );
  element.classList.toggle("wide", size > NARROW_MATRIX);
  return element;
}

function classCard(evaluation, rows) {
  const columns = [
    { title: "Class", cell: (it) => String(it.label) },
    { title: "Rows", kind: "number", cell: (it) => count(it.rows) },
    { title: "Precision", kind: "number", cell: (it) => percent(it.precision) },
    { title: "Recall", kind: "number", cell: (it) => percent(it.recall) },
    { title: "F1", kind: "number", cell: (it) => MEASURES.f1.write(it.f1) },
  ];
  return card("By class", rows, table("Scores by class", columns, evaluation.per_class));
}

export function baselineCard(evaluation, baseline, rows) {
  const score = (scores) => (name) => MEASURES[name].write(scores[name]);
  const columns = [
    { title: "Measure", cell: (name) => MEASURES[name].title },
    { title: "Model", kind: "number", cell: score(evaluation) },
    { title: "Trivial", kind: "number", cell: score(baseline) },
  ];
  const names = Object.keys(MEASURES).filter((name) => typeof evaluation[name] === "number");
  const always = evaluation.classes ? baseline.predicts : number(baseline.predicts);
  return card("Scores", `${rows}. The trivial model always predicts ${always}`, table("Scores", columns, names));
}

/** `rows` says which rows these are. `model` is null if it has been deleted. */
export function scoreCards(evaluation, rows, model) {
  const { roc, precision_recall: precisions, residuals, classes } = evaluation;
  const caption = (name) =>
    `Positive class: ${evaluation.positive_label ?? classes[1]}. ${measuresOf(evaluation, [name])[0].join(" ")}`;
  return [
    evaluation.thresholds && thresholdCard(evaluation, rows, model),
    classes && confusionCard(evaluation, evaluation.weighted ? "Counts of rows, whatever their weights" : rows),
    roc && card("ROC curve", caption("auc"), rocPlot(roc)),
    precisions && card("Precision-recall curve", caption("average_precision"), precisionRecallPlot(precisions)),
    classes && !roc && classCard(evaluation, rows),
    residuals &&
      card(
        "Residuals",
        `True minus predicted, for ${plural(residuals.residual.length, "row")}`,
        residualPlot(residuals),
      ),
  ];
}
