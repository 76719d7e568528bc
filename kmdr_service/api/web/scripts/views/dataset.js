// A data set: what was understood of it, and the form that trains on it.

import { failure } from "../activity.js";
import { apiDescription, find, get, path } from "../api.js";
import { pause, recovery } from "../connection.js";
import { fill, h, set } from "../dom.js";
import { moment, plural } from "../format.js";
import { card, notice, warnings } from "../parts/blocks.js";
import { planForm } from "../parts/plan_form.js";
import { rereading } from "../parts/reading.js";
import { aboutLine, recordHeading } from "../parts/records.js";
import { inputColumns, understood } from "../parts/understood.js";
import { redraw } from "../routes.js";

const TEST = { fraction: 0.2, fewestRows: 20, mostTestRows: 100_000 };
const SEED = 0; // one for all jobs, so that they hold out the same rows
const UNEVEN_RANGES = 10;
const IMPORT_POLL_MS = 1000;

function suggestedPlan(dataset) {
  const columns = inputColumns(dataset);
  const spans = columns
    .filter((column) => !column.values)
    .map(({ feature }) => dataset.high[feature] - dataset.low[feature])
    .filter(Boolean)
    .sort((a, b) => a - b);
  // The median, so that a few nearly constant features, like an image's corners, do not count.
  // A category or a word spans 1.
  const usual = Math.min(spans[(spans.length - 1) >> 1], columns.some((it) => it.values || it.isText) ? 1 : Infinity);
  const fraction = Number(Math.min(TEST.fraction, TEST.mostTestRows / dataset.rows).toPrecision(1));
  return {
    params: { auto: true, random_state: SEED, scaling: spans.at(-1) > UNEVEN_RANGES * usual ? "numeric" : null },
    test_fraction: dataset.rows < TEST.fewestRows ? null : fraction,
  };
}

/** The address may name a job to repeat, or an example. */
async function firstPlan(dataset, query, signal) {
  const job = query.has("job") && (await find(path("jobs", query.get("job")), signal));
  const examples = query.has("example") ? await get("examples", signal) : [];
  const suggested = suggestedPlan(dataset);
  const plan = job
    ? { ...job, name: null }
    : { ...suggested, ...examples.find(({ name }) => name === query.get("example"))?.plan };
  if (!plan.params.auto) return plan;
  // Auto leaves some fields empty that are needed once it is unticked.
  return {
    ...plan,
    params: { ...suggested.params, ...plan.params },
    test_fraction: plan.test_fraction ?? suggested.test_fraction,
  };
}

async function content(dataset, query, signal) {
  if (dataset.state === "failed") return notice("bad", dataset.error);
  const [plan, description] = await Promise.all([firstPlan(dataset, query, signal), apiDescription()]);
  const reading = rereading(dataset, description, signal);
  return [
    warnings(dataset.warnings),
    h(
      "div.cards.uneven",
      card("Train a model", null, planForm(dataset, reading, plan, description.components.schemas, signal)),
      card("What was understood", null, understood(dataset)),
    ),
    reading.card,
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
      .catch((error) => {
        fill(body, failure(error));
        recovery(signal).then(redraw);
      });
  const about = aboutLine("datasets", dataset, dataset.id, moment(dataset.created_at));
  return [recordHeading("datasets", dataset, about), body];
}
