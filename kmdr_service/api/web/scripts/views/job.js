// A job: live while it runs, and then its results.

import { actionButton, failure } from "../activity.js";
import { events, find, get, path, post } from "../api.js";
import { isStale, pause, recovery } from "../connection.js";
import { fill, h, patch, set } from "../dom.js";
import { count, duration, moment, workOf } from "../format.js";
import { badge, card, dashboardLink, linkButton, notice, stats, warnings } from "../parts/blocks.js";
import { comparison } from "../parts/comparison.js";
import { tableButtons } from "../parts/downloads.js";
import { aboutLine, recordHeading, titleOf } from "../parts/records.js";
import { gapCard, scoreCard } from "../parts/report.js";
import { results, scoreFileButton } from "../parts/results.js";
import { gapPlot, scorePlot } from "../plots/curves.js";
import { address, redraw } from "../routes.js";

const RECONNECT_MS = 1000;
const CLOCK_MS = 200;
const STAGES = {
  prepare: "Preparing",
  search: "Searching for parameters",
  judge: "Scoring the choice on unseen rows",
  solve: "Solving sub-samples",
  refine: "Refining",
  refit: "Refitting on few vectors",
  calibrate: "Calibrating probabilities",
  test: "Scoring the test rows",
  predict: "Predicting",
  compare: "Scoring each model",
};

export const isActive = (job) => job.state === "queued" || job.state === "running";
export const cancel = (job) =>
  confirm(`Cancel “${titleOf(job)}” (${job.id})? Its work is lost.`) && post(path("jobs", job.id, "cancel"));
// A job counts as running from when it leaves the queue, even if it then has no worker.
const isWaiting = (job) => job.state === "queued" || (job.state === "running" && /^waiting/.test(job.message));
const percentDone = (job) => `${Math.floor(100 * job.progress.fraction)}%`;
export const secondsTaken = (job) =>
  job.started_at &&
  Math.max(0, (job.finished_at ? new Date(job.finished_at) : Date.now()) - new Date(job.started_at)) / 1000;

export function stateBadge(job, showsProgress = false) {
  if (isWaiting(job)) return badge("waiting");
  return badge(job.state, showsProgress && isActive(job) && job.progress ? `running, ${percentDone(job)}` : job.state);
}

function progressPanel() {
  const [stage, figures] = [h("h2", set({ "aria-live": "polite" })), h("span.quiet")];
  const bar = h("progress", set({ value: 0, "aria-label": "Progress of this stage" }));
  const message = h("div.stack");

  function show(job) {
    const progress = job.state === "running" && job.progress;
    patch(stage, isWaiting(job) ? "Waiting" : progress ? (STAGES[progress.stage] ?? "Working") : "Starting");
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
      if (error.status === 401)
        await recovery(signal); // the user has put off giving the key
      else if (signal.aborted || (error.status >= 400 && error.status < 500)) throw error;
    }
    patch(trouble, notice("warn.outage", "The connection to the server is lost. Trying again…"));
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

const noPlots = () => ({ show() {} });

// For each kind of job: what it draws while it runs, what it shows after success, and where the user may go next.
const KINDS = {
  train: {
    livePlots,
    result: async (job, signal) => results(await find(path("models", job.model_id), signal), job.report, signal),
    next: (job, dataset, body) => [
      body.querySelector("#score-file") && scoreFileButton(),
      dataset && linkButton(address("datasets", dataset.id, { job: job.id }), "Change and train again"),
    ],
  },
  predict: { livePlots: noPlots, result: predictions },
  compare: { livePlots: noPlots, result: comparison },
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
  const [about, state, actions] = [h("span"), h("span", set({ role: "status" })), h("div.row")];
  const [messages, trouble, body] = [h("div.stack"), h("div.stack"), h("div.stack")];
  const [panel, plots] = [progressPanel(), KINDS[job.kind].livePlots(job)];

  function showState() {
    patch(about, aboutLine("jobs", job, workOf(job), job.id, moment(job.created_at)));
    patch(state, stateBadge(job));
  }

  function update(latest) {
    job = latest;
    showState();
    panel.show(job);
    plots.show(job);
  }

  async function finish(final) {
    job = final;
    fill(body, await outcome(job, plots, signal));
    fill(actions, KINDS[job.kind].next?.(job, dataset, body));
    showState();
  }

  if (isActive(job)) {
    const clock = setInterval(() => isStale() || panel.show(job), CLOCK_MS);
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
      .catch((error) => {
        fill(trouble, failure(error));
        recovery(signal).then(redraw);
      });
  } else {
    await finish(job);
  }
  return [recordHeading("jobs", job, about, state, actions), trouble, messages, body];
}
