// Turns a file into a data set, and reads it again with other options.

import { action, failure } from "../activity.js";
import { get, jsonOf, path, remove } from "../api.js";
import { fill, h, set } from "../dom.js";
import { currentRoute, go, redraw, relocate } from "../routes.js";
import { card, disclosure } from "./blocks.js";
import { columnChoices } from "./column_choices.js";
import { sender, upToDate } from "./files.js";
import { COLUMN_OPTIONS, optionFields } from "./option_fields.js";
import { columnDetails, plainColumns } from "./understood.js";

/** The files sent from this tab, by data set. The server keeps only what it made of them. */
const sentFiles = new Map();

async function store(send, file, query) {
  const dataset = await jsonOf(await send(path("datasets"), file, query));
  sentFiles.set(dataset.id, file);
  return dataset;
}

/** Every option: as menus if the `columns` are known, and else as fields. */
function allOptions(description, columns, given, details) {
  const choices = columns.length > 0 && columnChoices(columns, given, details);
  const fields = optionFields(description.paths["/v1/datasets"].post, {
    given,
    without: choices ? COLUMN_OPTIONS : [],
  });
  return { choices, fields: fields.element, read: () => [...(choices ? choices.read() : []), ...fields.read()] };
}

/** `take(file)` goes on to the new data set, or shows in `element` why not, with the options that may settle it. */
export function firstReading(description, signal) {
  const [messages, mending] = [h("div.stack"), h("div.stack")];
  const send = sender(messages, signal);

  function offerOptions(file, query, names) {
    const given = Object.groupBy(query, ([name]) => name);
    for (const name in given) given[name] = given[name].map(([, value]) => String(value));
    const columns = names.map((name) => ({ name }));
    const { choices, fields, read } = allOptions(description, columns, given);
    const again = action(messages, async () => attempt(await upToDate(file, messages), read()));
    const form = h(
      "form.stack",
      set({ submit: again }),
      choices && h("div.fields.roomy", choices.labelField),
      h("div.cards.uneven", choices && choices.element, h("div.stack", fields)),
      h("div.row", h("button.primary", "Read again")),
    );
    fill(mending, card("How to read the file", `Change these, or mend ${file.name} itself`, form));
  }

  async function attempt(file, query, onward) {
    try {
      go("datasets", (await store(send, file, query)).id, onward);
    } catch (error) {
      if (error.name === "AbortError") return;
      offerOptions(file, query, error.columns ?? []);
      fill(messages, failure(error));
      messages.scrollIntoView({ block: "nearest" });
    }
  }

  function take(file, query = [], onward = null) {
    fill(mending);
    return attempt(file, query, onward);
  }

  return { element: [messages, mending], messages, take };
}

/** An earlier reading that this tab made, and that nothing has used. */
async function discardDraft({ id }) {
  if (!sentFiles.has(id) || (await get(`${path("jobs")}?limit=1&dataset_id=${id}`)).items.length) return;
  await remove(path("datasets", id));
  sentFiles.delete(id);
}

/** The `card` that shows a data set's columns and changes them. `settled(messages)` gives the set with the changes. */
export function rereading(dataset, description, signal) {
  const { choices, fields, read } = allOptions(description, dataset.found, dataset.options, columnDetails(dataset));
  const messages = h("div.stack");
  const pending = h("small", set({ role: "status" }));
  const settings = disclosure("How to read the file", fields);
  let file = sentFiles.get(dataset.id);
  let applied = JSON.stringify(read());

  async function readAgain(status) {
    const [query, earlier] = [read(), await get(path("datasets", dataset.id), signal)];
    const names = [["name", earlier.name ?? ""], ...earlier.tags.map((tag) => ["tags", tag])];
    file = await upToDate(file, status, dataset.filename ?? "the file");
    dataset = await store(sender(status, signal), file, [...query, ...names]).catch((error) => {
      settings.open ||= error.status === 422; // the refusal may name one of them
      throw error;
    });
    applied = JSON.stringify(query);
    relocate("datasets", dataset.id, currentRoute().query);
    await discardDraft(earlier).catch(() => {}); // if it stays, it can be deleted from the list
    return dataset;
  }

  const isChanged = () => JSON.stringify(read()) !== applied;
  const showPending = () =>
    (pending.textContent = isChanged() ? "Shows your changes. Training applies them anyway." : "");
  const form = h(
    "form.stack",
    set({ input: showPending, submit: action(messages, () => readAgain(messages).then(redraw)) }),
    choices ? choices.element : plainColumns(dataset),
    settings,
    messages,
    h("div.row", h("button", "Read again"), pending),
  );
  if (choices) choices.label.addEventListener("input", showPending);
  return {
    choices,
    card: card("Columns", choices && "Change any kind that was found wrongly", form),
    settled: async (status) => (isChanged() ? readAgain(status) : dataset),
  };
}
