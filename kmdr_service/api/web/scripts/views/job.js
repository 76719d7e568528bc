// A job: live while it runs, and then its results.

import { actionButton, failure, pause } from "../activity.js";
import { events, find, get, path, post } from "../api.js";
import { fill, h, patch, set } from "../dom.js";
import { count, duration, moment, workOf } from "../format.js";
import { badge, card, dashboardLink, heading, linkButton, notice, stats, warnings } from "../parts/blocks.js";
import { tableButtons } from "../parts/downloads.js";
import { gapCard, scoreCard } from "../parts/report.js";
import { results } from "../parts/results.js";
import { gapPlot, scorePlot } from "../plots/curves.js";
import { address } from "../routes.js";

const RECONNECT_MS = 1000;
const CLOCK_MS = 200;
const STAGES = {
  prepare: "Preparing",
  search: "Searching for parameters",
  judge: "Scoring the choice on unseen rows",
  solve: "Solving sub-samples",
  refine: "Refining",
  calibrate: "Calibrating probabilities",
  test: "Scoring the test rows",
  predict: "Predicting",
};

export const isActive = (job) => job.state === "queued" || job.state === "running";
export const cancel = (job) => post(path("jobs", job.id, "cancel"));
export const percentDone = (job) => `${Math.floor(100 * job.progress.fraction)}%`;
export const secondsTaken = (job) =>
  job.started_at &&
  Math.max(0, (job.finished_at ? new Date(job.finished_at) : Date.now()) - new Date(job.started_at)) / 1000;

function progressPanel() {
  const [stage, figures] = [h("h2", set({ "aria-live": "polite" })), h("span.quiet")];
  const bar = h("progress", set({ value: 0, "aria-label": "Progress of this stage" }));
  const message = h("div.stack");

  function show(job) {
    const progress = job.state === "running" && job.progress;
    patch(stage, progress ? STAGES[progress.stage] : job.state === "queued" ? "Waiting in the queue" : "Starting");
    patch(
      figures,
      [progress && percentDone(job), job.started_at && duration(secondsTaken(job))].filter(Boolean).join(" · "),
    );
    patch(message, job.message && notice("warn", job.message));
    bar.value = progress ? progress.fraction : 0;
  }

  return { element: h("div.card", h("div.heading", stage, figures), bar, message), show };
}

/** Each plot appears with its first point. */
function livePlots({ task, params }) {
  const [scores, gaps] = [scorePlot(task, params.n_subsamples), gapPlot(params.gap)];

  function draw(plot, points) {
    plot.closest(".card").hidden = !points?.length;
    if (points?.length) plot.show(points);
  }

  function show({ progress }) {
    draw(scores, progress?.curve);
    draw(gaps, progress?.refinement);
  }

  return { element: h("div.stack", scoreCard(task, scores), gapCard(gaps)), show };
}

/** Resolves to the job's final record, however often the stream breaks: a restarted server resumes its jobs. */
async function follow(job, onChange, trouble, signal) {
  for (;;) {
    try {
      for await (job of events(path("jobs", job.id, "events"), signal)) {
        fill(trouble);
        if (!isActive(job)) return job;
        onChange(job);
      }
    } catch (error) {
      if (signal.aborted || (error.status >= 400 && error.status < 500)) throw error;
    }
    patch(trouble, notice("warn", "The connection to the server is lost. Trying again…"));
    await pause(RECONNECT_MS);
  }
}

function predictions(job) {
  const [{ rows, header, times }, messages] = [job.report, h("div.stack")];
  const figures = stats([
    ["Rows", count(rows)],
    ["Time", duration(times.total)],
  ]);
  const content = [figures, tableButtons(job, messages), messages];
  return [warnings(job.report.warnings), card("Predictions", `A table of ${header.join(", ")}`, content)];
}

// For each kind of job: what it draws while it runs, what it shows after success, and where the user may go next.
const KINDS = {
  train: {
    livePlots,
    result: async (job, signal) => results(await find(path("models", job.model_id), signal), job.report, signal),
    next: (job, dataset) =>
      dataset && linkButton(address("datasets", dataset.id, { job: job.id }), "Change and train again"),
  },
  predict: {
    livePlots: () => ({ show() {} }),
    result: predictions,
    next: (job) => linkButton(address("models", job.model_id), "The model"),
  },
};

async function outcome(job, plots, signal) {
  if (job.state === "succeeded") return KINDS[job.kind].result(job, signal);
  plots.show(job);
  return [
    job.state === "failed" ? notice("bad", job.error) : notice("idle", "This job was cancelled, and left no result."),
    plots.element,
  ];
}

export async function jobView({ id, signal }) {
  let job = await get(path("jobs", id), signal);
  const dataset = await find(path("datasets", job.dataset_id), signal);
  const [state, actions] = [h("span", set({ role: "status" })), h("div.row")];
  const [messages, trouble, body] = [h("div.stack"), h("div.stack"), h("div.stack")];
  const [panel, plots] = [progressPanel(), KINDS[job.kind].livePlots(job)];

  function update(latest) {
    job = latest;
    patch(state, badge(job.state));
    panel.show(job);
    plots.show(job);
  }

  async function finish(final) {
    patch(state, badge(final.state));
    fill(actions, KINDS[job.kind].next(job, dataset));
    fill(body, await outcome(final, plots, signal));
  }

  if (isActive(job)) {
    const clock = setInterval(() => panel.show(job), CLOCK_MS);
    const cancelButton = actionButton("Cancel the job", messages, () => cancel(job));
    update(job);
    fill(actions, cancelButton);
    fill(body, panel.element, plots.element);
    // The link is a convenience, and a cluster in trouble is slow to describe itself.
    get(path("cluster"), signal).then(
      (cluster) => cancelButton.before(dashboardLink(cluster) ?? ""),
      () => {},
    );
    follow(job, update, trouble, signal)
      .finally(() => clearInterval(clock))
      .then(finish)
      .catch((error) => fill(trouble, failure(error)));
  } else {
    await finish(job);
  }
  const name = dataset?.filename ?? job.dataset_id;
  const summary = [`${workOf(job)} · ${job.id} · ${moment(job.created_at)}`];
  return [heading(name, summary, state, actions), trouble, messages, body];
}
