// The lists of data sets, jobs and models.

import { failure } from "../activity.js";
import { find, get, path, upload } from "../api.js";
import { fill, h } from "../dom.js";
import { bytes, count, duration, moment, workOf } from "../format.js";
import { badge, heading, link, linkButton, notice } from "../parts/blocks.js";
import { fileButton } from "../parts/fields.js";
import { listing } from "../parts/listing.js";
import { mainScore } from "../parts/report.js";
import { address, go } from "../routes.js";
import { cancel, isActive, percentDone, secondsTaken } from "./job.js";

const named = (section, title, name) => ({
  title,
  cell: (item) => [link(address(section, item.id), name(item) ?? item.id), h("small.optional", item.id)],
});
const figure = (title, cell, optional = true) => ({ title, cell, kind: "number", optional });
const TASK = { title: "Task", optional: true, cell: workOf };
const CREATED = figure("Created", (item) => moment(item.created_at));

function scoreOf({ task, report }) {
  const score = mainScore(task, report);
  return score ? [score[2], h("small", `${score[1]}, ${score[0]}`)] : "–";
}

/** Adds `source`, the name of a record's data file. Each is looked up once. */
function sourceFinder(signal) {
  const datasets = new Map();
  const lookUp = (id) => find(path("datasets", id), signal).catch(() => void datasets.delete(id));
  return async (item) => {
    const id = item.dataset_id;
    if (id && !datasets.has(id)) datasets.set(id, lookUp(id));
    return { ...item, source: (await datasets.get(id))?.filename };
  };
}

export async function datasetsView(route) {
  const columns = [
    named("datasets", "File", (dataset) => dataset.filename),
    { title: "State", optional: true, cell: (dataset) => badge(dataset.state) },
    figure("Rows", (dataset) => count(dataset.rows), false),
    figure("Features", (dataset) => count(dataset.features)),
    CREATED,
  ];
  return [
    heading("Data sets", null, linkButton(address(""), "Add a file")),
    await listing(route, { name: "Data sets", columns }),
  ];
}

export async function jobsView(route) {
  const state = (job) =>
    badge(job.state, job.state === "running" && job.progress ? `${job.progress.stage} ${percentDone(job)}` : job.state);
  const columns = [
    named("jobs", "Job", (job) => job.source),
    { title: "State", cell: state },
    TASK,
    figure("Score", scoreOf),
    figure("Time", (job) => duration(secondsTaken(job))),
    CREATED,
  ];
  const otherAction = (job) => isActive(job) && ["Cancel", () => cancel(job)];
  const complete = sourceFinder(route.signal);
  return [heading("Jobs"), await listing(route, { name: "Jobs", columns, complete, otherAction })];
}

export async function modelsView(route) {
  const { signal } = route;
  const aliases = (await get(path("aliases"), signal)).items;
  const aliasesOf = (model) => aliases.filter((alias) => alias.model_id === model.id).map((alias) => alias.name);
  const columns = [
    named("models", "Model", (model) => model.filename ?? model.source),
    aliases.length > 0 && { title: "Aliases", optional: true, cell: (model) => aliasesOf(model).join(", ") },
    TASK,
    figure("Score", scoreOf, false),
    figure("Support vectors", (model) => count(model.support_vectors)),
    figure("Size", (model) => bytes(model.bytes)),
    CREATED,
  ].filter(Boolean);
  const status = h("div.stack");

  function importModel(file) {
    fill(status, notice("idle", `Importing ${file.name}…`));
    upload(path("models"), file, [], { signal }).then(
      (model) => go("models", model.id),
      (error) => fill(status, failure(error)),
    );
  }

  return [
    heading("Models", null, fileButton("button", "Import a model file", importModel)),
    status,
    await listing(route, { name: "Models", columns, complete: sourceFinder(signal) }),
  ];
}
