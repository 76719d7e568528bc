// Heat maps. They are tables, so that every figure can be read, selected and spoken.

import { h, set } from "../dom.js";
import { count, percent, setting } from "../format.js";
import { scrolling } from "../parts/blocks.js";

const MOST_ROOMY_COLUMNS = 8;

/** `cell(row, column)` gives { text, heat from 0 to 1, title, mark }. */
function heatMap(name, { rowTitle, columnTitle, rows, columns, cell }) {
  const header = (scope) => (text) => h("th", set({ scope }), text);

  function square({ text, heat, title, mark }) {
    // The middle of the range is skipped: neither dark nor light text reads well on it.
    const isHot = heat > 0.6;
    const style = { "--heat": isHot ? 0.8 + (heat - 0.6) / 2 : 0.85 * heat };
    return h(isHot ? "td.hot" : "td", set({ style, title, class: mark }), text);
  }

  const table = h(
    "table.heat",
    set({
      style: { "--rows": rows.length, "--columns": columns.length },
      class: columns.length > MOST_ROOMY_COLUMNS && "dense",
    }),
    h(
      "thead",
      h("tr", h("th"), h("th.axis", set({ colspan: columns.length, scope: "colgroup" }), columnTitle)),
      h("tr", h("th.axis.side", rowTitle), columns.map(header("col"))),
    ),
    h(
      "tbody",
      rows.map((text, row) =>
        h(
          "tr",
          header("row")(text),
          columns.map((_, column) => square(cell(row, column))),
        ),
      ),
    ),
  );
  return scrolling(name, table);
}

/** Shaded by the share of the true class, so that a rare class shows as clearly as a common one. */
export function confusionMatrix({ classes, confusion_matrix: matrix }) {
  const names = classes.map(String);
  const totals = matrix.map((line) => line.reduce((sum, rows) => sum + rows, 0));
  return heatMap("Rows by true and predicted class", {
    rowTitle: "True",
    columnTitle: "Predicted",
    rows: names,
    columns: names,
    cell(truth, guess) {
      const rows = matrix[truth][guess];
      const share = rows / (totals[truth] || 1);
      const title = `${percent(share)} of ${names[truth]} predicted as ${names[guess]}`;
      return { text: count(rows), heat: Math.sqrt(share), title, mark: !rows && "cold" };
    },
  });
}

/** The grid's last parameter runs across, and every combination of the others down. */
export function searchMap({ results, best }, measure) {
  const names = Object.keys(best.params);
  const [others, last] = [names.slice(0, -1), names.at(-1)];
  const down = ({ params }) => others.map((name) => setting(params[name])).join(", ");
  const across = ({ params }) => setting(params[last]);
  const [rows, columns] = [down, across].map((side) => [...new Set(results.map(side))]);
  const resultAt = new Map(results.map((result) => [`${down(result)}\n${across(result)}`, result]));
  const distance = (score) => Math.abs(score - best.score);
  return heatMap("Scores of the grid", {
    rowTitle: others.join(", "),
    columnTitle: last,
    rows,
    columns,
    cell(row, column) {
      const { score, std } = resultAt.get(`${rows[row]}\n${columns[column]}`);
      const better = results.filter((other) => distance(other.score) < distance(score)).length;
      const isBest = rows[row] === down(best) && columns[column] === across(best);
      const title = `${measure.write(score)} ± ${measure.write(std)}${isBest ? ", the best" : ""}`;
      // Shaded by rank, or one hopeless point would make all the others look alike.
      return { text: measure.write(score), heat: 1 - better / results.length, title, mark: isBest && "best" };
    },
  });
}
