// The result of a job that compares models.

import { h, set } from "../dom.js";
import { MEASURES, percent, plural } from "../format.js";
import { classColour, PALETTE } from "../plots/colours.js";
import { rocComparison } from "../plots/curves.js";
import { address } from "../routes.js";
import { card, link, warnings } from "./blocks.js";
import { recipe } from "./report.js";
import { weighting } from "./scores.js";
import { table } from "./table.js";

const HOW = {
  reported: "As scored in its own training",
  retrained: "Trained again without these rows",
  evaluated: "The stored model",
};

function measureColumn(name, lines) {
  const { title, write, isLoss } = MEASURES[name];
  const values = lines.map((line) => line.scores[name]).filter((value) => typeof value === "number");
  const best = name !== "flagged" && (isLoss ? Math.min(...values) : Math.max(...values));
  const cell = ({ scores }) => (scores[name] === best ? h("b", write(best)) : write(scores[name]));
  return values.length > 0 && { title, kind: "number", cell };
}

/** Two standard errors of an accuracy on so many rows. */
function noise({ accuracy, rows, weighted }) {
  if (accuracy === undefined || weighted) return "";
  const margin = 2 * Math.sqrt((accuracy * (1 - accuracy)) / rows);
  return margin ? ` On so many rows, an accuracy is good to about ± ${percent(margin)}.` : "";
}

export function comparison({ report: { models: lines, rows, seed, warnings: notes } }) {
  const curves = lines.length <= PALETTE.length && lines.every((line) => line.scores.roc);
  const swatch = (index) => curves && h("i.swatch", set({ style: { background: classColour(index) } }));
  const model = (line, index) => [
    swatch(index),
    link(address("models", line.model_id), line.model_name),
    h("small", recipe(line.training)),
    h("small", HOW[line.how]),
  ];
  const columns = [
    { title: "Model", kind: "name", cell: model },
    ...Object.keys(MEASURES).map((name) => measureColumn(name, lines)),
  ].filter(Boolean);
  const [{ scores }] = lines;
  const which = `${plural(rows, "row")}${seed === null ? "" : " held out from the training data"}${weighting(scores)}`;
  const summary = `${which}. The best of each is bold.${noise(scores)}`;
  const names = lines.map((line, index) => h("span", swatch(index), line.model_name));
  return [
    warnings(notes),
    card("Scores on the same rows", summary, table("Comparison", columns, lines)),
    curves && card("ROC curves", null, rocComparison(lines.map((line) => line.scores.roc)), h("div.row.legend", names)),
  ];
}
