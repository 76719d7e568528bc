// What a model of two features predicts all over the plane, under a sample of its training rows.

import { failure } from "../activity.js";
import { path, post } from "../api.js";
import { fill, h, set, svg } from "../dom.js";
import { number, plural } from "../format.js";
import { card } from "../parts/blocks.js";
import { inputColumns } from "../parts/understood.js";
import { extent, linearAxis } from "./axes.js";
import { classColour, css, PALETTE, RAMP, rampColour } from "./colours.js";
import { plot } from "./frame.js";

const GRID = { across: 121, down: 81 }; // points predicted by the server
const ZOOM = 8; // pixels from one point to the next, filled in from the scores
const [WIDTH, HEIGHT] = [(GRID.across - 1) * ZOOM, (GRID.down - 1) * ZOOM];
const MARGIN = 0.06;
const OPACITY = { region: 52, border: 230, surface: 150 };

function padded([low, high]) {
  const room = MARGIN * (high - low) || 1;
  return [low - room, high + room];
}

/** Row by row from the top left, like pixels. */
function gridOver([left, right], [bottom, top]) {
  return Array.from({ length: GRID.across * GRID.down }, (_, index) => [
    left + ((right - left) * (index % GRID.across)) / (GRID.across - 1),
    top - ((top - bottom) * Math.floor(index / GRID.across)) / (GRID.down - 1),
  ]);
}

/** From values at the grid's points to a function of the pixel. */
function interpolated(values) {
  return (x, y) => {
    const corner = Math.floor(y / ZOOM) * GRID.across + Math.floor(x / ZOOM);
    const [dx, dy] = [(x % ZOOM) / ZOOM, (y % ZOOM) / ZOOM];
    const along = (at) => values[at] + dx * (values[at + 1] - values[at]);
    return along(corner) * (1 - dy) + along(corner + GRID.across) * dy;
  };
}

/** Each point of the grid mixed with its neighbours. */
function blurred(values) {
  const mix = (line, step, hasNeighbours) =>
    line.map((value, at) => (hasNeighbours(at) ? 0.4 * value + 0.3 * (line[at - step] + line[at + step]) : value));
  const sideways = mix(values, 1, (at) => (at + 1) % GRID.across > 1);
  return mix(sideways, GRID.across, (at) => at >= GRID.across && at + GRID.across < values.length);
}

/** `paint(x, y)` gives a pixel's colour and opacity. */
function picture(paint) {
  const image = new ImageData(WIDTH, HEIGHT);
  for (let at = 0; at < WIDTH * HEIGHT; at++) {
    const [colour, opacity] = paint(at % WIDTH, Math.floor(at / WIDTH));
    image.data.set(colour, 4 * at);
    image.data[4 * at + 3] = opacity;
  }
  const canvas = h("canvas", set({ width: WIDTH, height: HEIGHT }));
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas.toDataURL();
}

/** Each pixel takes the colour of the class with the highest score, and a stronger one next to another class. */
function regions(scoresByClass) {
  const fields = scoresByClass.map(interpolated);
  const winners = new Uint8Array(WIDTH * HEIGHT);
  for (let at = 0; at < winners.length; at++) {
    let highest = -Infinity;
    for (let index = 0; index < fields.length; index++) {
      const score = fields[index](at % WIDTH, Math.floor(at / WIDTH));
      if (score > highest) [highest, winners[at]] = [score, index];
    }
  }
  return picture((x, y) => {
    const at = y * WIDTH + x;
    const differs = (other) => (winners[other] ?? winners[at]) !== winners[at];
    const isBorder =
      differs(at - WIDTH) || differs(at + WIDTH) || (x > 0 && differs(at - 1)) || (x < WIDTH - 1 && differs(at + 1));
    return [PALETTE[winners[at]], isBorder ? OPACITY.border : OPACITY.region];
  });
}

const swatches = (names) =>
  names.map((name, index) => h("span", h("i", set({ style: { background: classColour(index) } })), String(name)));

// Each task gives the picture of the `plane`, the colours of the sample's rows, and a legend.
const PAINTERS = {
  classification({ predictions, scores, classes }, sample) {
    // Scores of more than two classes are mostly votes, which jump, and would draw the grid's steps.
    const column = (index) =>
      classes.length > 2
        ? blurred(predictions.map((label) => Number(label === classes[index])))
        : scores.map((score) => index * score);
    const colours = sample.labels.map((label) => classColour(classes.indexOf(label)));
    return { image: regions(classes.map((_, index) => column(index))), colours, legend: swatches(classes) };
  },
  one_class({ scores }, _, verdicts) {
    const colours = verdicts.map((verdict) => classColour(verdict > 0 ? 0 : 1));
    return { image: regions([scores, scores.map(() => 0)]), colours, legend: swatches(["inlier", "outlier"]) };
  },
  regression({ scores }, sample) {
    const [low, high] = extent(sample.labels);
    const colour = (value) => rampColour((value - low) / (high - low || 1));
    const valueAt = interpolated(scores);
    const image = picture((x, y) => [colour(valueAt(x, y)), OPACITY.surface]);
    const ramp = h("i.ramp", set({ style: { background: `linear-gradient(to right, ${RAMP.map(css)})` } }));
    return {
      image,
      colours: sample.labels.map((label) => css(colour(label))),
      legend: [h("span", number(low)), ramp, h("span", number(high))],
    };
  },
};

async function survey(model, sample, signal) {
  const ranges = [0, 1].map((feature) => padded(extent(sample.rows.map((row) => row[feature]))));
  const predict = (rows) => post(path("models", model.id, "predict"), { rows }, signal);
  const [plane, own] = await Promise.all([
    predict(gridOver(...ranges)),
    model.task === "one_class" && predict(sample.rows),
  ]);
  return { ranges, ...PAINTERS[model.task](plane, sample, own.predictions) };
}

/** Null unless the model has two numeric features and few enough classes to tell apart by colour. */
export function boundaryCard(model, drawn, signal) {
  const columns = inputColumns(model);
  if (model.sparse) return null;
  if (model.features !== 2 || columns.some((it) => it.values || it.isDate) || model.classes?.length > PALETTE.length)
    return null;
  const isFull = (_, index) => !drawn.rows[index].includes(null);
  const sample = { rows: drawn.rows.filter(isFull), labels: drawn.labels?.filter(isFull) };
  if (!sample.rows.length) return null;
  const title = model.task === "regression" ? "Predicted surface" : "Decision boundary";
  const key = h("div.row.legend", "Predicting…");
  const figure = plot(
    ({ ranges, image, colours }) => ({
      x: linearAxis(ranges[0], { round: false }),
      y: linearAxis(ranges[1], { round: false }),
      xTitle: columns[0].name,
      yTitle: columns[1].name,
      description: `${title} over ${columns[0].name} and ${columns[1].name}`,
      marks: ({ across, up, box }) => [
        svg("image", set({ href: image, preserveAspectRatio: "none", ...box })),
        sample.rows.map(([x, y], index) =>
          svg("circle.sample", set({ cx: across(x), cy: up(y), r: 2.3, fill: colours[index] })),
        ),
      ],
    }),
    "div.plot.tall",
  );
  survey(model, sample, signal).then(
    (found) => {
      figure.show(found);
      fill(key, found.legend);
    },
    (error) => {
      figure.hidden = true;
      fill(key, failure(error));
    },
  );
  return card(title, `With ${plural(sample.rows.length, "row")} of the data`, figure, key);
}
