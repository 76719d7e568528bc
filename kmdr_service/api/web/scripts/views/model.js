// A model, trained here or imported.

import { find, get, path } from "../api.js";
import { plural, TASKS } from "../format.js";
import { heading } from "../parts/blocks.js";
import { results } from "../parts/results.js";

export async function modelView({ id, signal }) {
  const model = await get(path("models", id), signal);
  const [dataset, content] = await Promise.all([
    model.dataset_id && find(path("datasets", model.dataset_id), signal),
    results(model, model.report, signal),
  ]);
  const name = model.filename ?? (dataset?.filename ? `Model of ${dataset.filename}` : "Model");
  return [
    heading(name, `${TASKS[model.task]} · ${plural(model.support_vectors, "support vector")} · ${model.id}`),
    content,
  ];
}
