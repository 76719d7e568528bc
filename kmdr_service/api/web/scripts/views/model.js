// A model, trained here or imported.

import { get, path } from "../api.js";
import { TASKS } from "../format.js";
import { linkButton } from "../parts/blocks.js";
import { aboutLine, recordHeading } from "../parts/records.js";
import { results, scoreFileButton } from "../parts/results.js";
import { address } from "../routes.js";

export async function modelView({ id, signal }) {
  const model = await get(path("models", id), signal);
  const about = aboutLine("models", model, `${TASKS[model.task]} model`, model.id);
  const aliasButton = linkButton(address("aliases", null, { model: model.id }), "Give it an alias");
  return [
    recordHeading("models", model, about, scoreFileButton(), aliasButton),
    await results(model, model.report, signal),
  ];
}
