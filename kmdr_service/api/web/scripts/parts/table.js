// A column is { title, cell(item, index), kind, optional }. An optional one is left out on a phone.

import { h, patch, set } from "../dom.js";
import { scrolling } from "./blocks.js";

const selector = (tag, column) => [tag, column.kind, column.optional && "optional"].filter(Boolean).join(".");

function cells(columns, item, index) {
  return columns.map((column) => {
    const content = column.cell(item, index);
    return h(selector("td", column), set({ title: typeof content === "string" && content }), content);
  });
}

export function table(name, columns, items) {
  const title = (column) => (column.kind === "actions" ? h("span.unseen", "Actions") : column.title);
  const titles = columns.map((column) => h(selector("th", column), set({ scope: "col" }), title(column)));
  const rows = items.map((item, index) => h("tr", cells(columns, item, index)));
  return scrolling(name, h("table", h("thead", h("tr", titles)), h("tbody", rows)));
}

/**
 * A card whose `show(items)` lists them, or else says `empty`. Rows stay in place by their `key` field, and only the
 * cells that have changed are replaced.
 */
export function liveTable(name, columns, empty, key) {
  const [frame, nothing] = [table(name, columns, []), h("p.empty", empty)];
  const body = frame.querySelector("tbody");
  let rows = new Map();

  function show(items) {
    const earlier = rows;
    rows = new Map(items.map((item) => [item[key], earlier.get(item[key]) ?? h("tr")]));
    earlier.forEach((row, id) => rows.has(id) || row.remove());
    items.forEach((item, index) => {
      const row = rows.get(item[key]);
      patch(row, cells(columns, item));
      if (body.children[index] !== row) body.insertBefore(row, body.children[index] ?? null);
    });
    frame.hidden = !items.length;
    nothing.hidden = !frame.hidden;
  }

  return { element: h("div.card.listing", frame, nothing), show };
}
