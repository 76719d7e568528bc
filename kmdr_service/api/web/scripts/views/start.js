// The first view: drop a file or pick an example.

import { action } from "../activity.js";
import { apiDescription, get, getFile } from "../api.js";
import { h, set } from "../dom.js";
import { heading } from "../parts/blocks.js";
import { acceptDrops, fileButton } from "../parts/files.js";
import { firstReading } from "../parts/reading.js";

function exampleButton({ name, title, summary, plan }, { take, messages }, signal) {
  const options = plan.task === "one_class" ? [["no_label", "true"]] : [];
  const start = async () => take(await getFile(`examples/${name}.csv`, signal), options, { example: name });
  return h("button.card", set({ click: action(messages, start) }), title, h("small", summary));
}

export async function startView({ signal }) {
  // The last call brings up the key prompt, if there is to be one, before a large file is sent in vain.
  const asked = [get("examples", signal), apiDescription(), get("v1/datasets?limit=1", signal)];
  const [examples, description] = await Promise.all(asked);
  const reading = firstReading(description, signal);
  acceptDrops(reading.take, reading.messages, signal);
  return [
    heading(
      "From a table to a model",
      "Drop it as it is, with its text, dates, blanks and ids. Pick the column to predict, and a kernel SVM is tuned for it.",
    ),
    h(
      "div.card.drop",
      h("h2", "Drop a data file here"),
      h("p.quiet", "CSV, Excel, Parquet, ARFF, NumPy or LIBSVM text, compressed or not"),
      fileButton("button.primary", "Choose a file", reading.take),
    ),
    reading.element,
    h("h2", "Or start from an example"),
    h(
      "div.examples",
      examples.map((example) => exampleButton(example, reading, signal)),
    ),
  ];
}
