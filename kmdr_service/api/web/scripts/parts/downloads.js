// A model's files, and a job's table. They are fetched and then saved, because a plain link
// could not send the key or show a refusal.

import { actionButton, failure } from "../activity.js";
import { get, getFile, path } from "../api.js";
import { fill, h } from "../dom.js";
import { bytes } from "../format.js";
import { reworded } from "../wording.js";
import { card, facts } from "./blocks.js";
import { save } from "./files.js";

const FORMATS = [
  ["kmdr", "KMDR", "For Python, the command line or another server"],
  ["libsvm", "LIBSVM", "For svm-predict and LIBSVM's bindings"],
  ["onnx", "ONNX", "For ONNX Runtime"],
];

export function tableButtons(job, messages) {
  const download = (format) => async () => save(await getFile(`${path("jobs", job.id, "result")}?format=${format}`));
  const button = (title) => actionButton(title, messages, download(title.toLowerCase()));
  return h("div.row", button("CSV"), button("Parquet"));
}

/** The formats come later than the card, since the server tries them out first. */
export function downloadCard(model, signal) {
  const [messages, list] = [h("div.stack"), h("div.stack.downloads")];
  const download = (format) => async () => save(await getFile(`${path("models", model.id, "file")}?format=${format}`));
  const saveReport = () => save(new File([JSON.stringify(model.report, null, 2)], `${model.id}.report.json`));

  function show(refusals) {
    const line = ([format, title, use]) =>
      refusals[format]
        ? [`No ${title}`, h("small", reworded(refusals[format]))]
        : [actionButton(title, messages, download(format)), use];
    const report = [actionButton("Report", messages, saveReport), "The figures of training, as JSON"];
    fill(list, facts([...FORMATS.map(line), report]));
  }

  get(path("models", model.id, "formats"), signal).then(show, (error) => {
    show({});
    fill(messages, failure(error));
  });
  return card("Download", `${model.id}, ${bytes(model.bytes)}`, list, messages);
}
