// A page of records that keeps itself up to date.

import { actionButton, keepFresh } from "../activity.js";
import { get, path, remove } from "../api.js";
import { h, patch } from "../dom.js";
import { address } from "../routes.js";
import { link, linkButton } from "./blocks.js";
import { liveTable } from "./table.js";

const PAGE_SIZE = 20;

/**
 * `complete(item)` may add to a record before it is shown. `otherAction(item)` may give [title, work] to offer in
 * place of deletion.
 */
export async function listing({ section, query, signal }, { name, columns, complete, otherAction }) {
  const [messages, trouble, pager] = [h("div.stack"), h("div.stack"), h("div.stack")];
  const deletion = (item) => ["Delete", () => confirm(`Delete ${item.id} for good?`) && remove(path(section, item.id))];

  function button(item) {
    const [title, work] = otherAction?.(item) || deletion(item);
    const run = async () => {
      await work();
      await refresh();
    };
    return actionButton(title, messages, run, { "aria-label": `${title} ${item.id}` });
  }

  const empty = [`No ${name.toLowerCase()} yet. `, link(address(""), "Drop a file or pick an example"), "."];
  const table = liveTable(name, [...columns, { kind: "actions", cell: button }], empty, "id");
  const cursor = query.get("cursor");
  const url = `${path(section)}?${new URLSearchParams({ limit: PAGE_SIZE, ...(cursor && { cursor }) })}`;

  async function refresh() {
    const page = await get(url, signal);
    table.show(complete ? await Promise.all(page.items.map(complete)) : page.items);
    const next = page.next && new URL(page.next, location.href).searchParams.get("cursor");
    const links = [
      cursor && linkButton(address(section), "Newest"),
      next && linkButton(address(section, null, { cursor: next }), "Older"),
    ];
    patch(pager, (cursor || next) && h("div.row", links));
  }

  await keepFresh(refresh, trouble, signal);
  return [trouble, messages, table.element, pager];
}
