// A training report as figures, plots and facts.

import { h, set } from "../dom.js";
import { count, duration, MAIN_MEASURE, MEASURES, number, percent, plural, sentence, setting } from "../format.js";
import { gapPlot, scorePlot } from "../plots/curves.js";
import { searchMap } from "../plots/heat.js";
import { labelOf, reworded } from "../wording.js";
import { card, disclosure, facts, stats } from "./blocks.js";
import { baselineCard, measuresOf, measureTitle, scoreCards, weighting } from "./scores.js";
import { table } from "./table.js";
import { columnTable, doneDetails } from "./understood.js";

const MOST_IMPORTANCES = 50;

/** The scores on rows that neither trained nor chose anything, if there are such rows. */
const unseenScores = (report) => report?.test ?? report?.auto?.scores;

const settings = (params) => Object.entries(params).map(([name, value]) => [name, setting(value)]);

/** A refit scores its sizes on rows that it holds out. The last is its own. */
const refitScores = (refit) => refit?.scores?.length && { [setting(refit.metric)]: refit.scores.at?.(-1)?.score };

/** The best estimate there is of how the model does: { title, text }, or null. */
export function mainScore(task, report) {
  const name = MAIN_MEASURE[task];
  const sources = [
    ["test", report?.test],
    ["unseen", report?.auto?.scores],
    ["out of bag", report?.out_of_bag],
    ["held out", refitScores(report?.refit)],
  ];
  const [source, scores] = sources.find(([, it]) => typeof it?.[name] === "number") ?? [];
  return scores
    ? { title: `${measureTitle(scores, name)}, ${source}`, text: MEASURES[name].write(scores[name]) }
    : null;
}

/** A solve that stopped short is not the exact SVM. */
function methodOf({ method, converged, stop_reason: reason }) {
  if (converged) return sentence(setting(method));
  const why = setting(reason).includes("max_time") ? "out of time" : "not converged";
  return `${method === "exact" ? "Refinement" : sentence(setting(method))}, ${why}`;
}

const hasGamma = ({ kernel }) => !["linear", "precomputed"].includes(kernel);

/** The parameters that say how closely a model fits. */
function strengthNames({ task, params }) {
  if (task === "one_class") return ["nu"];
  return params.formulation !== "nu" ? ["C"] : task === "regression" ? ["C", "nu"] : ["nu"];
}

/** The main parameters in a line, of a report or of a job that has none yet. */
export function recipe(report) {
  const { params, method } = report;
  if (!params) return "";
  const value = (name) => (params[name] ?? null) !== null && `${name} = ${setting(params[name])}`;
  const isMean = method ? method === "mean rule" : !(params.refine || params.auto || params.max_vectors);
  return [
    (report.auto || params.auto) && "auto",
    params.kernel,
    ...strengthNames(report).map(value),
    hasGamma(params) && value("gamma"),
    params.scaling && `${setting(params.scaling)} scaling`,
    method ? methodOf(report).toLowerCase() : params.refine && "exact",
    isMean && `k = ${setting(params.n_subsamples)}, m = ${setting(params.subsample_size)}`,
    params.max_vectors && `at most ${setting(params.max_vectors)} vectors`,
    value("threshold"),
  ]
    .filter((part) => part && typeof part === "string")
    .join(", ");
}

export const scoreCard = (task, plot) =>
  card(
    `${MEASURES[MAIN_MEASURE[task]].title} against k`,
    "Out of bag: each row is scored by the sub-samples without it",
    plot,
  );

export const gapCard = (plot) =>
  card("Duality gap against time", "How far refinement can still be from the exact SVM", plot);

export function headline(report) {
  const score = mainScore(report.task, report);
  const figures = stats([
    score && [score.title, score.text],
    ...measuresOf(unseenScores(report) ?? {}, ["auc", "r2"]),
    ["Method", methodOf(report)],
    ["Support vectors", count(report.support_vectors)],
    ["Training time", duration(report.times.total)],
  ]);
  return h("div.card", figures);
}

function searchCard(search, isWeighted) {
  const measure = MEASURES[search.scoring === "roc_auc" ? "auc" : search.scoring];
  const best = settings(search.best.params).map((pair) => pair.join(" = "));
  const score = `${measure.write(search.best.score)} ± ${measure.write(search.best.std)}`;
  const summary = `${measure.title} over ${search.folds} folds${weighting({ weighted: isWeighted })}`;
  if (!best.length) return card("Cross-validation", summary, stats([[measure.title, score]]));
  return card("Search", `${summary}, shaded by rank. Best: ${score} at ${best.join(", ")}`, searchMap(search, measure));
}

function sizeCard({ scores, exact, metric, held_out_rows: rows }) {
  const columns = [
    { title: "Model", cell: (line) => (line === exact ? "Exact" : "Refit") },
    { title: "Support vectors", kind: "number", cell: (line) => count(line.vectors) },
    { title: MEASURES[metric].title, kind: "number", cell: (line) => MEASURES[metric].write(line.score) },
  ];
  const lines = table("Scores by size", columns, [...scores, exact].filter(Boolean));
  return card("What more vectors buy", `On ${plural(rows, "row")} held out from these fits`, lines);
}

function importanceCard(importances) {
  const shares = Object.entries(importances).sort((a, b) => b[1] - a[1]); // JSON's order is lost for names like "7"
  if (!shares.length) return null;
  const columns = [
    { title: "Column", cell: ([name]) => name },
    { title: "Importance", kind: "number", cell: ([, share]) => percent(share) },
    {
      title: "Relative",
      cell: ([name, value]) => h("progress", set({ value, max: shares[0][1], "aria-label": name })),
    },
  ];
  const summary = shares.length > MOST_IMPORTANCES && `The first ${MOST_IMPORTANCES} of ${count(shares.length)}`;
  return card("Which columns matter", summary, table("Importances", columns, shares.slice(0, MOST_IMPORTANCES)));
}

export function reportCards(report, model) {
  const { task, search, out_of_bag: unseen, refinement, params, baseline, importances } = report;
  const scores = unseenScores(report);
  const which = report.test ? "set aside for the test" : "that chose nothing";
  const rows = scores && `${plural(scores.rows, "row")} ${which}${weighting(scores)}`;
  const hasWeights = report.columns?.some((column) => column.kind === "weight");
  return [
    scores && baseline && baselineCard(scores, baseline, rows),
    importanceCard(importances ?? {}),
    scores && scoreCards(scores, rows, model),
    report.refit?.held_out_rows > 0 && sizeCard(report.refit),
    search && searchCard(search, hasWeights),
    unseen?.curve.length > 1 && scoreCard(task, scorePlot(task).show(unseen.curve)),
    refinement && gapCard(gapPlot(params.gap).show(refinement)),
  ];
}

export function columnsCard({ columns }) {
  if (!columns?.length) return null;
  return card("Columns", "A kind can be changed on the data set's page", columnTable(columns, doneDetails));
}

export function trainingCard(report) {
  const { params } = report;
  const stages = Object.entries(report.times).filter(([stage, seconds]) => stage !== "total" && seconds >= 0.001);
  const strength = strengthNames(report)
    .map((name) => `${name} = ${setting(params[name])}`)
    .join(", ");
  return card(
    "Training",
    null,
    facts([
      ["Trained on", `${plural(report.rows, "row")} of ${plural(report.features, "feature")}`],
      ["Device", report.device_name],
      ["Kernel", `${params.kernel}, ${strength}${hasGamma(params) ? `, gamma = ${setting(params.gamma)}` : ""}`],
      report.auto && ["Chosen by auto", `From ${plural(report.auto.tried.length, "setting")}`],
      report.method === "mean rule" && [
        "Sub-samples",
        `k = ${count(params.n_subsamples)}, m = ${count(params.subsample_size)}`,
      ],
      [report.converged ? "Converged" : "Stopped short", reworded(report.stop_reason)],
      report.duality_gap !== null && ["Duality gap", number(report.duality_gap)],
      ["Stages", stages.map(([stage, seconds]) => `${stage.replaceAll("_", " ")} ${duration(seconds)}`).join(", ")],
    ]),
    disclosure("All parameters", facts(settings(params).map(([name, text]) => [labelOf(name), text]))),
  );
}
