// A data set: what was understood of it, and the form that trains on it.

import { failure, pause } from "../activity.js";
import { find, get, path } from "../api.js";
import { fill, h, set } from "../dom.js";
import { moment, plural } from "../format.js";
import { card, heading, notice, warnings } from "../parts/blocks.js";
import { planForm } from "../parts/plan_form.js";
import { inputColumns, isContinuous, understood } from "../parts/understood.js";
import { sentFiles, uploader } from "../parts/uploader.js";

const TEST = { fraction: 0.2, fewestRows: 20, mostTestRows: 100_000 };
const UNEVEN_RANGES = 10;
const IMPORT_POLL_MS = 1000;

function suggestedPlan(dataset) {
  const columns = inputColumns(dataset);
  const spans = columns
    .filter((column) => !column.values)
    .map(({ feature }) => dataset.high[feature] - dataset.low[feature])
    .filter(Boolean)
    .sort((a, b) => a - b);
  // The median, so that a few nearly constant features, like an image's corners, do not count. A category spans 1.
  const usual = Math.min(spans[(spans.length - 1) >> 1], columns.some((column) => column.values) ? 1 : Infinity);
  const fraction = Number(Math.min(TEST.fraction, TEST.mostTestRows / dataset.rows).toPrecision(1));
  return {
    task: dataset.has_labels ? (isContinuous(dataset) ? "regression" : "classification") : "one_class",
    params: { auto: true, scaling: spans.at(-1) > UNEVEN_RANGES * usual ? "numeric" : null },
    test_fraction: dataset.rows < TEST.fewestRows ? null : fraction,
  };
}

/** The address may name a job to repeat, or an example. */
async function firstPlan(dataset, query, signal) {
  const job = query.has("job") && (await find(path("jobs", query.get("job")), signal));
  const examples = query.has("example") ? await get("examples", signal) : [];
  return job || { ...suggestedPlan(dataset), ...examples.find(({ name }) => name === query.get("example"))?.plan };
}

async function content(dataset, query, signal) {
  if (dataset.state === "failed") return notice("bad", dataset.error);
  const [plan, description] = await Promise.all([firstPlan(dataset, query, signal), get("openapi.json", signal)]);
  const file = sentFiles.get(dataset.id);
  const reader = file && uploader({ title: "Read it differently", description, given: dataset.options, file, signal });
  return [
    warnings(dataset.warnings),
    h(
      "div.cards.uneven",
      card("What was understood", null, understood(dataset), reader?.options, reader?.status),
      card("Parameters", null, planForm(dataset, plan, description.components.schemas, signal)),
    ),
  ];
}

async function imported(dataset, body, signal) {
  const status = h("p.empty", set({ role: "status" }));
  fill(body, h("div.card", status));
  while (dataset.state === "importing") {
    status.textContent = `Importing: ${plural(dataset.rows, "row")} so far.`;
    await pause(IMPORT_POLL_MS);
    dataset = await get(path("datasets", dataset.id), signal);
  }
  return dataset;
}

export async function datasetView({ id, query, signal }) {
  const dataset = await get(path("datasets", id), signal);
  const body = h("div.stack");
  const show = async (finished) => fill(body, await content(finished, query, signal));
  if (dataset.state !== "importing") await show(dataset);
  else
    imported(dataset, body, signal)
      .then(show)
      .catch((error) => fill(body, failure(error)));
  return [heading(dataset.filename ?? "Data set", `${dataset.id} · ${moment(dataset.created_at)}`), body];
}
