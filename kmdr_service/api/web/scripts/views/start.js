// The first view: drop a file or pick an example.

import { action } from "../activity.js";
import { get, getFile } from "../api.js";
import { fill, h, set } from "../dom.js";
import { heading, notice } from "../parts/blocks.js";
import { fileButton } from "../parts/fields.js";
import { uploader } from "../parts/uploader.js";

/** The whole window takes the file: the zone only shows where. */
function acceptDrops({ send, status }, signal) {
  const highlight = (isOn) => document.body.classList.toggle("dragging", isOn);

  function drop({ dataTransfer: { files, items } }) {
    highlight(false);
    if (files.length > 1) fill(status, notice("bad", "Drop one file at a time."));
    else if (items[0]?.webkitGetAsEntry()?.isDirectory) fill(status, notice("bad", "That is a folder; drop a file."));
    else if (files.length) send(files[0]);
  }

  addEventListener("dragover", (event) => highlight(event.dataTransfer.types.includes("Files")), { signal });
  addEventListener("dragleave", () => highlight(false), { signal });
  addEventListener("drop", drop, { signal });
}

function exampleButton({ name, title, summary, plan }, { send, status }, signal) {
  const options = plan.task === "one_class" ? [["no_label", "true"]] : [];
  const take = async () => send(await getFile(`examples/${name}.csv`, signal), { example: name }, options);
  return h("button.card", set({ click: action(status, take) }), title, h("small", summary));
}

export async function startView({ signal }) {
  // The last call brings up the key prompt, if there is to be one, before a large file is sent in vain.
  const asked = ["examples", "openapi.json", "v1/datasets?limit=1"];
  const [examples, description] = await Promise.all(asked.map((url) => get(url, signal)));
  const sender = uploader({ title: "How to read the file", description, signal });
  acceptDrops(sender, signal);
  return [
    heading(
      "Train a kernel SVM",
      "Many small SVMs are solved on random sub-samples and averaged into one rule. Or solve the exact SVM on all rows.",
    ),
    h(
      "div.card.drop",
      h("h2", "Drop a data file here"),
      h("p.quiet", "CSV, Excel, Parquet, ARFF, NumPy or LIBSVM text, compressed or not"),
      fileButton("button.primary", "Choose a file", sender.send),
    ),
    sender.status,
    sender.options,
    h("h2", "Or start from an example"),
    h(
      "div.examples",
      examples.map((example) => exampleButton(example, sender, signal)),
    ),
  ];
}
