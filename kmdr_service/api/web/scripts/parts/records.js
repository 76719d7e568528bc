// What every data set, job and model has: a name, tags, and links to the others.

import { action } from "../activity.js";
import { amend, find, path } from "../api.js";
import { fill, h, set } from "../dom.js";
import { address } from "../routes.js";
import { labelOf } from "../wording.js";
import { link } from "./blocks.js";
import { field, listIn, listText, textBox } from "./fields.js";

/** As the server sorts it. */
export const titleOf = (record) => record.name ?? record.filename ?? record.dataset_name ?? record.id;

export const dotted = (...parts) =>
  parts
    .flat()
    .filter(Boolean)
    .flatMap((part, index) => (index ? [" · ", part] : [part]));

export const tagLinks = (section, { tags }) =>
  tags.map((tag) => h("a.tag", set({ href: address(section, null, { tag }) }), tag));

export function relatedLinks(section, record) {
  if (section === "datasets") {
    const listed = (other, title) => link(address(other, null, { dataset_id: record.id }), title);
    return [listed("jobs", "Its jobs"), listed("models", "Its models")];
  }
  const to = (other, id, title) => id && link(address(other, id), title);
  return [
    to("datasets", record.dataset_id, `Data: ${record.dataset_name ?? record.dataset_id}`),
    to("jobs", record.job_id, "Job"),
    to("models", record.model_id, record.model_name ? `Model: ${record.model_name}` : "Model"),
  ].filter(Boolean);
}

/** The line under a record's name. */
export const aboutLine = (section, record, ...summary) => dotted(summary, relatedLinks(section, record));

/** Makes the changes from `before` to `after` in a job's model, which may have a name and tags of its own. */
async function renameModel(before, after) {
  const model = await find(path("models", after.model_id));
  if (!model) return;
  const kept = model.tags.filter((tag) => after.tags.includes(tag) || !before.tags.includes(tag));
  const added = after.tags.filter((tag) => !before.tags.includes(tag) && !kept.includes(tag));
  const name = after.name === before.name ? model.name : after.name;
  await amend(path("models", model.id), { name, tags: [...kept, ...added] });
}

/** A view's heading, with a form to rename the record. A training job's names are its model's too. */
export function recordHeading(section, record, about, ...actions) {
  const [title, tags, messages] = [h("h1", titleOf(record)), h("div.row", tagLinks(section, record)), h("div.stack")];
  const [name, tagList] = [textBox(record.name, titleOf({ ...record, name: null })), textBox(listText(record.tags))];
  const toggle = h(
    "button",
    set({ type: "button", "aria-expanded": "false", click: () => open(form.hidden) }),
    "Rename",
  );

  function open(isOpen) {
    form.hidden = !isOpen;
    toggle.ariaExpanded = String(isOpen);
    (isOpen ? name : toggle).focus();
    if (isOpen) name.select();
  }

  async function save() {
    const saved = await amend(path(section, record.id), { name: name.value, tags: listIn(tagList.value) });
    if (saved.kind === "train" && saved.model_id) await renameModel(record, saved);
    record = saved;
    fill(title, titleOf(saved));
    fill(tags, tagLinks(section, saved));
    document.title = `${titleOf(saved)} · KMDR Service`;
    open(false);
  }

  const form = h(
    "form.card",
    set({ hidden: true, "aria-label": "Name and tags", submit: action(messages, save) }),
    h(
      "div.fields.roomy",
      field(labelOf("name"), name, record.kind === "train" && "Of the job and its model"),
      field(labelOf("tags"), tagList, "With commas between"),
    ),
    messages,
    h("div.row", h("button.primary", "Save")),
  );
  return [h("div.heading", h("div.title", title, h("p", about), tags), h("div.row", actions, toggle)), form];
}
