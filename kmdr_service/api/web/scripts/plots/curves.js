// Plots of lines and points.

import { set, svg } from "../dom.js";
import { duration, MAIN_MEASURE, MEASURES, number } from "../format.js";
import { extent, linearAxis, logAxis } from "./axes.js";
import { classColour } from "./colours.js";
import { plot } from "./frame.js";

const SMALLEST_GAP = 1e-12; // a gap can round to zero or below, where a logarithmic axis has no place for it
const LEAST_SHARE_SPAN = 0.02; // or the noise in a flat curve would fill the plot

const line = (points, selector = "polyline.line") => svg(selector, set({ points: points.join(" ") }));
const dot = ([cx, cy], title) => svg("circle.dot", set({ cx, cy, r: 4 }), svg("title", title));
const level = (box, y) => svg("line.guide", set({ x1: box.x, x2: box.x + box.width, y1: y, y2: y }));

function shareAxis([low, high]) {
  const room = Math.max(LEAST_SHARE_SPAN - (high - low), 0) / 2;
  return linearAxis([Math.max(low - room, 0), Math.min(high + room, 1)], { isShare: true });
}

/** `lastK` keeps the axis still while the curve grows. */
export function scorePlot(task, lastK = 2) {
  const { title, write } = MEASURES[MAIN_MEASURE[task]];
  return plot((curve) => {
    const scores = extent(curve.map((point) => point.score));
    const tell = (point) => `${write(point.score)} at k = ${point.k}`;
    return {
      x: logAxis([1, Math.max(lastK, curve.at(-1).k)], 2),
      y: task === "regression" ? linearAxis(scores) : shareAxis(scores),
      xTitle: "Sub-samples in the mean, k",
      yTitle: title,
      description: `${title}: ${curve.map(tell).join(", ")}`,
      marks({ across, up }) {
        const places = curve.map((point) => [across(point.k), up(point.score)]);
        return [line(places), curve.map((point, index) => dot(places[index], tell(point)))];
      },
    };
  });
}

/** `goal` is the gap at which refinement stops, or 0. */
export function gapPlot(goal) {
  return plot((history) => {
    const gaps = history.map((point) => Math.max(point.gap, SMALLEST_GAP));
    const last = history.at(-1);
    const latest = `${number(last.gap)} after ${duration(last.seconds)}`;
    return {
      x: linearAxis([0, last.seconds]),
      y: logAxis(extent(goal ? [...gaps, goal] : gaps), 10),
      xTitle: "Seconds",
      yTitle: "Relative gap",
      description: `The duality gap is ${latest}`,
      marks({ across, up, box }) {
        const places = history.map((point, index) => [across(point.seconds), up(gaps[index])]);
        const target = goal > 0 && [level(box, up(goal)), svg("text", set({ x: box.x + 6, y: up(goal) - 6 }), "Goal")];
        return [target, line(places), dot(places.at(-1), latest)];
      },
    };
  });
}

/** `draw(places, index, corner)` gives the marks of each of the `curves`. */
function rocFrame(curves, draw) {
  const unit = linearAxis([0, 1]);
  return plot(() => ({
    x: unit,
    y: unit,
    xTitle: "False positive rate",
    yTitle: "True positive rate",
    description: "The true positive rate against the false positive rate",
    marks({ across, up }) {
      const placesOf = ({ fpr, tpr }) => fpr.map((rate, index) => [across(rate), up(tpr[index])]);
      const chance = [0, 1].map((rate) => [across(rate), up(rate)]);
      return [
        line(chance, "polyline.guide"),
        curves.map((roc, index) => draw(placesOf(roc), index, [across(1), up(0)])),
      ];
    },
  })).show();
}

export const rocPlot = (roc) =>
  rocFrame([roc], (places, _, corner) => [line([...places, corner], "polygon.area"), line(places)]);

export const rocComparison = (curves) =>
  rocFrame(curves, (places, index) =>
    svg("polyline.line", set({ points: places.join(" "), style: { stroke: classColour(index) } })),
  );

export function precisionRecallPlot(curve) {
  const unit = linearAxis([0, 1]);
  return plot(({ recall, precision }) => ({
    x: unit,
    y: unit,
    xTitle: "Recall",
    yTitle: "Precision",
    description: "Precision against recall",
    marks: ({ across, up, box }) => [
      level(box, up(precision.at(-1))), // chance, which is the share of positive rows
      line(recall.map((share, index) => [across(share), up(precision[index])])),
    ],
  })).show(curve);
}

export function residualPlot(residuals) {
  return plot(({ predicted, residual }) => {
    const largest = Math.max(...residual.map(Math.abs));
    return {
      x: linearAxis(extent(predicted), { round: false }),
      y: linearAxis([-largest, largest]),
      xTitle: "Predicted",
      yTitle: "Residual",
      description: `Residuals against predictions; the largest is ${number(largest)} in size`,
      marks: ({ across, up, box }) => [
        predicted.map((value, index) =>
          svg("circle.cloud", set({ cx: across(value), cy: up(residual[index]), r: 2.2 })),
        ),
        level(box, up(0)),
      ],
    };
  }).show(residuals);
}
