// Aliases: which model each one names, moving one, and the way back.

import { action, actionButton, keepFresh } from "../activity.js";
import { find, get, path, post, put, remove } from "../api.js";
import { h, patch, set } from "../dom.js";
import { count, moment } from "../format.js";
import { card, heading, link } from "../parts/blocks.js";
import { field, searchBox, textBox } from "../parts/fields.js";
import { picker } from "../parts/picker.js";
import { titleOf } from "../parts/records.js";
import { mainScore } from "../parts/report.js";
import { liveTable } from "../parts/table.js";
import { address } from "../routes.js";

const MOST_SHOWN = 100;
const NAME_RULE = "Up to 64 letters, digits, dots, dashes and underscores";

const modelLink = (it) => [link(address("models", it.model_id), it.model_name), h("small.optional", it.model_id)];
const wayBack = (alias) => alias.earlier.find((it) => it.model_id !== alias.model_id);
const describe = (model) =>
  [mainScore(model.task, model.report)?.text, moment(model.created_at)].filter(Boolean).join(", ");

export async function aliasesView({ query, signal }) {
  const [messages, formMessages, trouble, more, empty] = [
    h("div.stack"),
    h("div.stack"),
    h("div.stack"),
    h("small"),
    h("span"),
  ];
  const chosen = query.has("model") ? await find(path("models", query.get("model")), signal) : null;
  const models = await picker("models", "Model", { chosen, describe, signal });
  const name = Object.assign(textBox(), {
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,63}",
    title: NAME_RULE,
  });
  const search = Object.assign(
    searchBox("", () => showAliases(true)),
    { placeholder: "Its name, or its model's" },
  );
  let aliases = [];

  function buttons(alias) {
    const button = (title, work) => actionButton(title, messages, work, { "aria-label": `${title}: ${alias.name}` });
    const confirmed = (question, work) => async () => confirm(question) && (await work()) && refreshNow();
    const [url, earlier] = [path("aliases", alias.name), wayBack(alias)];

    function move() {
      name.value = alias.name;
      models.menu.focus();
    }

    const back = () => post(`${url}/rollback`);
    return h(
      "div.row",
      button("Move", move),
      earlier && button("Go back", confirmed(`Point ${alias.name} back at “${earlier.model_name}”?`, back)),
      button(
        "Delete",
        confirmed(`Delete the alias ${alias.name}? Requests to it will fail.`, () => remove(url)),
      ),
    );
  }

  const columns = [
    { title: "Alias", cell: (alias) => h("b", alias.name) },
    { title: "Model", cell: modelLink },
    { title: "Before that", optional: true, cell: (alias) => (wayBack(alias) ? modelLink(wayBack(alias)) : "–") },
    { kind: "actions", cell: buttons },
  ];
  const table = liveTable("Aliases", columns, empty, "name");

  function showAliases(isAsked) {
    const text = search.value.trim().toLowerCase();
    const matches = aliases.filter((alias) => `${alias.name}\n${alias.model_name}`.toLowerCase().includes(text));
    table.show(matches.slice(0, MOST_SHOWN), isAsked);
    patch(empty, aliases.length ? "Nothing matches." : "No aliases yet.");
    patch(
      more,
      matches.length > MOST_SHOWN && `The first ${MOST_SHOWN} of ${count(matches.length)}; search for others.`,
    );
  }

  async function refresh({ signal: limit, isAsked }) {
    aliases = (await get(`${path("aliases")}?history=true`, limit)).items;
    showAliases(isAsked);
  }

  async function point() {
    const now = aliases.find((alias) => alias.name === name.value);
    if (now && !confirm(`Move ${now.name} from “${now.model_name}” to “${titleOf(models.picked())}”?`)) return;
    await put(path("aliases", name.value), { model_id: models.menu.value });
    await refreshNow();
  }

  const refreshNow = await keepFresh(refresh, trouble, signal);
  const form = h(
    "form.stack",
    set({ submit: action(formMessages, point) }),
    h("div.fields.roomy", field("Alias", name, NAME_RULE)),
    models.element,
    formMessages,
    h("div.row", h("button.primary", "Set the alias")),
  );
  return [
    heading(
      "Aliases",
      "Programs call an alias in place of a model's id. Moving it switches them over, and no request fails.",
    ),
    card("Set or move an alias", null, form),
    h("div.fields.finder", field("Search the aliases", search)),
    trouble,
    messages,
    table.element,
    more,
  ];
}
