// A model's files, and a job's table. They are fetched and then saved, because a plain link could not send the key or show a refusal.

import { actionButton } from "../activity.js";
import { getFile, path } from "../api.js";
import { h, set } from "../dom.js";
import { bytes } from "../format.js";
import { card, facts } from "./blocks.js";

const FORMATS = [
  ["kmdr", "KMDR", "For Python, the command line or another server"],
  ["libsvm", "LIBSVM", "For svm-predict and LIBSVM's bindings"],
  ["onnx", "ONNX", "For ONNX Runtime"],
];
const SAVING_MS = 60_000;

function save(file) {
  const href = URL.createObjectURL(file);
  h("a", set({ href, download: file.name })).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

export function tableButtons(job, messages) {
  const download = (format) => async () => save(await getFile(`${path("jobs", job.id, "result")}?format=${format}`));
  const button = (title) => actionButton(title, messages, download(title.toLowerCase()));
  return h("div.row", button("CSV"), button("Parquet"));
}

export function downloadCard(model) {
  const messages = h("div.stack");
  const download = (format) => async () => save(await getFile(`${path("models", model.id, "file")}?format=${format}`));
  const saveReport = () => save(new File([JSON.stringify(model.report, null, 2)], `${model.id}.report.json`));
  const list = facts([
    ...FORMATS.map(([format, title, use]) => [actionButton(title, messages, download(format)), use]),
    [actionButton("Report", messages, saveReport), "The figures of training, as JSON"],
  ]);
  list.classList.add("downloads");
  return card("Download", `${model.id}, ${bytes(model.bytes)}`, list, messages);
}
