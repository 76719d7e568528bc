// The lists of data sets, jobs and models.

import { failure } from "../activity.js";
import { get, jsonOf, path } from "../api.js";
import { fill, h, set } from "../dom.js";
import { count, duration, moment, TASKS, workOf } from "../format.js";
import { badge, heading, link, linkButton } from "../parts/blocks.js";
import { fileButton, sender } from "../parts/files.js";
import { listing } from "../parts/listing.js";
import { dotted, relatedLinks, tagLinks, titleOf } from "../parts/records.js";
import { mainScore, recipe } from "../parts/report.js";
import { address, go } from "../routes.js";
import { cancel, isActive, secondsTaken, stateBadge } from "./job.js";

const STATES = {
  queued: "In the queue",
  running: "Started",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
};
const BY_TASK = { name: "task", title: "Task", choices: { "": "Any", ...TASKS } };
const BY_STATE = { name: "state", title: "State", choices: { "": "Any", ...STATES } };
const BEST_FIRST = { "-score": "Best score first" };

/** The ids of the models that are ticked, on whichever page. */
const ticked = new Set();

const named = (section, title, about) => ({
  title,
  kind: "name",
  cell: (item) => [
    h("div.row.tight", link(address(section, item.id), titleOf(item)), tagLinks(section, item)),
    h("small", dotted(about(item))),
    h("small", dotted(relatedLinks(section, item)), h("span.optional", ` · ${item.id}`)),
  ],
});
const figure = (title, cell, optional = true) => ({ title, cell, kind: "number", optional });
const CREATED = figure("Created", (item) => moment(item.created_at));

function scoreOf({ task, report }) {
  const score = mainScore(task, report);
  return score ? [score.text, h("small", score.title)] : "–";
}

export async function datasetsView(route) {
  const about = (dataset) => [dataset.name && dataset.filename, dataset.label && `Label: ${dataset.label}`];
  const columns = [
    named("datasets", "Data set", about),
    { title: "State", optional: true, cell: (dataset) => badge(dataset.state) },
    figure("Rows", (dataset) => count(dataset.rows), false),
    figure("Features", (dataset) => count(dataset.features)),
    CREATED,
  ];
  return [
    heading("Data sets", null, linkButton(address(""), "Add a file")),
    await listing(route, { name: "Data sets", columns, filter: BY_TASK, sorts: { "-rows": "Most rows first" } }),
  ];
}

export async function jobsView(route) {
  const about = (job) => [workOf(job), job.kind === "train" && recipe(job.report ?? job)];
  const columns = [
    named("jobs", "Job", about),
    { title: "State", cell: (job) => stateBadge(job, true) },
    figure("Score", scoreOf),
    figure("Time", (job) => duration(secondsTaken(job))),
    CREATED,
  ];
  const otherAction = (job) => isActive(job) && ["Cancel", cancel];
  const sorts = { ...BEST_FIRST, "-seconds": "Longest first" };
  return [heading("Jobs"), await listing(route, { name: "Jobs", columns, filter: BY_STATE, sorts, otherAction })];
}

async function withAliases(models, signal) {
  const aliases = Map.groupBy((await get(path("aliases"), signal)).items, (alias) => alias.model_id);
  return models.map((model) => ({ ...model, aliases: (aliases.get(model.id) ?? []).map((alias) => alias.name) }));
}

/** A column of boxes to tick, and the `buttons` that compare the ticked models or forget them. */
function ticking() {
  const buttons = h("div.row");

  function show() {
    const comparing = address(
      "compare",
      null,
      [...ticked].map((id) => ["model", id]),
    );
    const clear = h("button", set({ type: "button", click: untickAll }), "Untick all");
    fill(buttons, linkButton(comparing, `Compare ${ticked.size} ticked`), clear);
  }

  function tick({ id }, isOn) {
    ticked[isOn ? "add" : "delete"](id);
    show();
  }

  function untickAll() {
    ticked.clear();
    document.querySelectorAll("td.tick input").forEach((box) => (box.checked = false));
    show();
  }

  function cell(model) {
    const change = (event) => tick(model, event.target.checked);
    const box = h("input", set({ type: "checkbox", "aria-label": `Compare ${titleOf(model)}, ${model.id}`, change }));
    return Object.assign(box, { checked: ticked.has(model.id) });
  }

  show();
  return {
    column: { title: h("span.unseen", "Compare"), kind: "tick", cell },
    buttons,
    untick: (it) => tick(it, false),
  };
}

export async function modelsView(route) {
  const { column, buttons, untick } = ticking();
  const aliasesOf = ({ aliases }) => aliases.length > 0 && link(address("aliases"), `Alias: ${aliases.join(", ")}`);
  const about = (model) => [TASKS[model.task], recipe(model.report) || model.kernel.name, aliasesOf(model)];
  const columns = [
    column,
    named("models", "Model", about),
    figure("Score", scoreOf, false),
    figure("Support vectors", (model) => count(model.support_vectors)),
    CREATED,
  ];
  const status = h("div.stack");
  const send = sender(status, route.signal);
  const importModel = (file) =>
    send(path("models"), file, [])
      .then(jsonOf)
      .then((model) => go("models", model.id))
      .catch((error) => fill(status, failure(error)));
  const sorts = { ...BEST_FIRST, support_vectors: "Fewest support vectors first" };
  const summary = "Each score is on that model's own test rows. Tick several to compare them on the same rows.";
  return [
    heading("Models", summary, buttons, fileButton("button", "Import a model file", importModel)),
    status,
    await listing(route, { name: "Models", columns, filter: BY_TASK, sorts, complete: withAliases, onDeleted: untick }),
  ];
}
