// Predicts the rows of a file, and offers the table.

import { action, failure } from "../activity.js";
import { jsonOf, path, post } from "../api.js";
import { fill, h, set } from "../dom.js";
import { number, percent } from "../format.js";
import { go } from "../routes.js";
import { card, disclosure, warnings } from "./blocks.js";
import { acceptDrops, fileButton, save, sender, upToDate } from "./files.js";
import { optionFields } from "./option_fields.js";
import { table } from "./table.js";

const PREVIEW = { rows: 5, bytes: 65_536 };
const TOO_LARGE = 413;

/** The whole lines at the start of the server's own CSV, each as its cells. */
function firstLines(text) {
  const lines = [[]];
  for (const [, quoted, plain, end] of text.matchAll(/(?:"((?:[^"]|"")*)"|([^,"\r\n]*))(,|\r?\n)/gy)) {
    lines.at(-1).push(quoted?.replaceAll('""', '"') ?? plain);
    if (end !== "," && lines.push([]) > PREVIEW.rows + 1) break;
  }
  return lines.slice(0, -1);
}

function written(model, title, text) {
  if (title.startsWith("probability_")) return percent(Number(text));
  return title === "prediction" && model.task === "regression" ? number(Number(text)) : text;
}

async function scored(response, source, model) {
  const file = new File([await response.blob()], `${source.name.replace(/(\.\w{1,7}){0,2}$/, "")}-predictions.csv`);
  const [header = [], ...rows] = firstLines(await file.slice(0, PREVIEW.bytes).text());
  const columns = header.map((title, place) => ({
    title,
    kind: "figure",
    cell: (row) => written(model, title, row[place]),
  }));
  return [
    warnings(JSON.parse(response.headers.get("KMDR-Warnings"))),
    h("small", set({ role: "status" }), `The first rows of ${file.name}`),
    table("The first predictions", columns, rows),
    h("div.row", h("button.primary", set({ type: "button", click: () => save(file) }), "Download the table")),
  ];
}

export function scoreFileCard(model, description, signal) {
  const [messages, result, settings] = [h("div.stack"), h("div.stack"), h("div.stack")];
  const send = sender(messages, signal);

  /** A file that is too large for one request is stored, and scored by a job. */
  async function asJob(file, query) {
    const keep = query.filter(([name]) => name === "keep").map(([, column]) => column);
    const options = query.filter(([name]) => name !== "keep");
    const byName = model.columns && !options.some(([name]) => name.endsWith("label")) ? [["no_label", "true"]] : [];
    const dataset = await jsonOf(await send(path("datasets"), file, [...options, ...byName]));
    const request = { kind: "predict", model_id: model.id, dataset_id: dataset.id, keep: keep.length ? keep : null };
    go("jobs", (await post(path("jobs"), request, signal)).id);
  }

  async function score(file, query) {
    fill(result);
    try {
      const response = await send(path("models", model.id, "predict"), file, query, { Accept: "text/csv" });
      fill(result, await scored(response, file, model));
    } catch (error) {
      if (error.status === TOO_LARGE) return asJob(file, query);
      settings.firstChild.open ||= error.status === 422;
      throw error;
    }
  }

  function take(file) {
    const options = optionFields(description.paths["/v1/models/{model_id}/predict"].post);
    const again = action(messages, async () => score((file = await upToDate(file, messages)), options.read()));
    const form = h("form.stack", set({ submit: again }), options.element, h("div.row", h("button", "Score again")));
    fill(settings, disclosure("Columns to keep, and how to read the file", form));
    score(file, []).catch((error) => fill(messages, failure(error)));
  }

  acceptDrops(take, messages, signal);
  const zone = h(
    "div.stack.drop.small",
    h("p.quiet", "Drop new rows here"),
    fileButton("button", "Choose a file to score", take),
  );
  const element = card(
    "Score a file",
    "Its identifiers stand beside the predictions",
    zone,
    messages,
    result,
    settings,
  );
  element.id = "score-file";
  return element;
}
