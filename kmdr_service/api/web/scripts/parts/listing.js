// A page of records that keeps itself up to date. The server searches, filters and sorts them.

import { actionButton, debounced, keepFresh } from "../activity.js";
import { find, get, path, remove } from "../api.js";
import { h, patch, set } from "../dom.js";
import { address, relocate } from "../routes.js";
import { link, linkButton } from "./blocks.js";
import { field, menu, searchBox } from "./fields.js";
import { titleOf } from "./records.js";
import { liveTable } from "./table.js";

const PAGE_SIZE = 20;
const PAGING = ["cursor", "after"];
const SORTS = { "": "Newest first", created_at: "Oldest first", name: "Name, A to Z", "-name": "Name, Z to A" };

const without = (query, ...names) => [...query].filter(([name]) => !names.includes(name));

/** A box to search, and a menu for each of `menus`. They write to `query`. */
function controls(query, menus, onChange) {
  function write(name, value) {
    [name, ...PAGING].forEach((key) => query.delete(key));
    if (value) query.set(name, value);
    onChange();
  }

  const search = searchBox(
    query.get("q"),
    debounced(() => write("q", search.value.trim())),
  );
  const menuFields = menus.map(({ name, title, choices }) => {
    const input = menu(Object.entries(choices), query.get(name));
    input.addEventListener("change", () => write(name, input.value));
    return field(title, input);
  });
  return h("div.fields.finder", set({ role: "search" }), field("Search", search), menuFields);
}

/** The filters that a link has set, each as a link that takes it away. */
async function linkedFilters(section, query, signal) {
  const id = query.get("dataset_id");
  const shown = {
    tag: query.has("tag") && `Tag: ${query.getAll("tag").join(", ")}`,
    dataset_id: id && `Data: ${titleOf((await find(path("datasets", id), signal)) ?? { id })}`,
  };
  return Object.entries(shown).map(([name, text]) => {
    const href = address(section, null, without(query, name, ...PAGING));
    return text && h("a.tag", set({ href, "aria-label": `Remove the filter ${text}` }), `${text} ×`);
  });
}

/**
 * `filter` is a menu's { name, title, choices }, and `sorts` has further orders. `complete(items)` may add to the
 * records before they are shown. `otherAction(item)` may give [title, work] to offer in place of deletion.
 */
export async function listing(
  { section, query, signal },
  { name, columns, filter, sorts, complete, otherAction, onDeleted },
) {
  const [messages, trouble, pager, empty] = [h("div.stack"), h("div.stack"), h("div.row"), h("span")];

  async function deletion(item) {
    if (!confirm(`Delete “${titleOf(item)}” (${item.id}) for good?`)) return;
    await remove(path(section, item.id));
    onDeleted?.(item);
  }

  function button(item) {
    const [title, work] = otherAction?.(item) || ["Delete", deletion];
    const run = async () => {
      await work(item);
      await refreshNow();
    };
    return actionButton(title, messages, run, { "aria-label": `${title} ${titleOf(item)}, ${item.id}` });
  }

  const table = liveTable(name, [...columns, { kind: "actions", cell: button }], empty, "id");
  const nothingYet = [`No ${name.toLowerCase()} yet. `, link(address(""), "Drop a file or pick an example"), "."];

  async function refresh({ signal: limit, isAsked }) {
    const asked = String(query);
    const page = await get(`${path(section)}?limit=${PAGE_SIZE}&${asked}`, limit);
    const items = complete ? await complete(page.items, limit) : page.items;
    if (asked !== String(query)) return;
    if (!items.length && !page.next && query.has("cursor")) {
      PAGING.forEach((key) => query.delete(key));
      relocate(section, null, query);
      return refresh({ signal: limit, isAsked: true });
    }
    patch(empty, without(query, "sort").length ? "Nothing matches." : nothingYet);
    table.show(items, isAsked);
    const next = page.next && without(new URL(page.next, location.href).searchParams, "limit");
    const first = query.has("cursor") && linkButton(address(section, null, without(query, ...PAGING)), "First page");
    patch(pager, first, next && linkButton(address(section, null, next), "Next page"));
  }

  const refreshNow = await keepFresh(refresh, trouble, signal);
  const menus = [filter, { name: "sort", title: "Order", choices: { ...SORTS, ...sorts } }];
  const finder = controls(query, menus, () => {
    relocate(section, null, query);
    refreshNow();
  });
  return [finder, h("div.row", await linkedFilters(section, query, signal)), trouble, messages, table.element, pager];
}
