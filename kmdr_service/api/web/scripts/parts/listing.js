// A page of records that keeps itself up to date.

import { actionButton, keepFresh } from "../activity.js";
import { get, path, remove } from "../api.js";
import { h, patch } from "../dom.js";
import { address } from "../routes.js";
import { linkButton } from "./blocks.js";
import { cells, tableAround } from "./table.js";

const PAGE_SIZE = 20;

/** Rows stay in place from one refresh to the next, and only the cells that have changed are replaced. */
function rowKeeper(body, columns) {
  let rows = new Map();
  return (items) => {
    const earlier = rows;
    rows = new Map(items.map(({ id }) => [id, earlier.get(id) ?? h("tr")]));
    earlier.forEach((row, id) => rows.has(id) || row.remove());
    items.forEach((item, index) => {
      const row = rows.get(item.id);
      patch(row, cells(columns, item));
      if (body.children[index] !== row) body.insertBefore(row, body.children[index] ?? null);
    });
  };
}

/**
 * `complete(item)` may add to a record before it is shown. `otherAction(item)` may give [title, work] to offer in
 * place of deletion. `empty` is shown when there are no records.
 */
export async function listing({ section, query, signal }, { name, columns, empty, complete, otherAction }) {
  const [body, messages, trouble, pager] = [h("tbody"), h("div.stack"), h("div.stack"), h("div.stack")];
  const deletion = (item) => ["Delete", () => confirm(`Delete ${item.id} for good?`) && remove(path(section, item.id))];

  function button(item) {
    const [title, work] = otherAction?.(item) || deletion(item);
    const run = async () => {
      await work();
      await refresh();
    };
    return actionButton(title, messages, run, { "aria-label": `${title} ${item.id}` });
  }

  const all = [...columns, { kind: "actions", cell: button }];
  const table = tableAround(name, all, body);
  const nothing = h("p.empty", empty);
  const showRows = rowKeeper(body, all);
  const cursor = query.get("cursor");

  async function refresh() {
    const page = await get(
      `${path(section)}?${new URLSearchParams({ limit: PAGE_SIZE, ...(cursor && { cursor }) })}`,
      signal,
    );
    showRows(complete ? await Promise.all(page.items.map(complete)) : page.items);
    table.hidden = !page.items.length;
    nothing.hidden = !table.hidden;
    const next = page.next && new URL(page.next, location.href).searchParams.get("cursor");
    const links = [
      cursor && linkButton(address(section), "Newest"),
      next && linkButton(address(section, null, { cursor: next }), "Older"),
    ];
    patch(pager, (cursor || next) && h("div.row", links));
  }

  await keepFresh(refresh, trouble, signal);
  return [trouble, messages, h("div.card.listing", table, nothing), pager];
}
