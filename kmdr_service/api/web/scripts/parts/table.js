// A column is { title, cell(item, index), kind, optional }. An optional one is left out on a narrow screen.

import { h, keepingFocus, patch, set } from "../dom.js";
import { scrolling } from "./blocks.js";

const selector = (tag, column) => [tag, column.kind, column.optional && "optional"].filter(Boolean).join(".");

const cells = (columns, item, index) => columns.map((column) => h(selector("td", column), column.cell(item, index)));

export function table(name, columns, items) {
  const title = (column) => (column.kind === "actions" ? h("span.unseen", "Actions") : column.title);
  const titles = columns.map((column) => h(selector("th", column), set({ scope: "col" }), title(column)));
  const rows = items.map((item, index) => h("tr", cells(columns, item, index)));
  return scrolling(name, h("table", h("thead", h("tr", titles)), h("tbody", rows)));
}

/**
 * A card whose `show(items, isAsked)` lists them, or else says `empty`. Rows are known by their `key` field, and only
 * the cells that have changed are replaced. While the pointer is on a row's buttons, no row moves unless the user asked
 * for it: the click would hit another row's.
 */
export function liveTable(name, columns, empty, key) {
  const [frame, nothing] = [table(name, columns, []), h("p.empty", empty)];
  const body = frame.querySelector("tbody");
  let rows = new Map();
  let isAiming = false;

  function arrange(items) {
    const earlier = rows;
    rows = new Map(items.map((item) => [item[key], earlier.get(item[key]) ?? h("tr")]));
    earlier.forEach((row, id) => rows.has(id) || row.remove());
    [...rows.values()].forEach(
      (row, at) => body.children[at] === row || body.insertBefore(row, body.children[at] ?? null),
    );
    frame.hidden = !items.length;
    nothing.hidden = !frame.hidden;
  }

  function show(items, isAsked = true) {
    keepingFocus(frame, () => {
      if (isAsked || !isAiming) arrange(items);
      for (const item of items.filter((it) => rows.has(it[key]))) patch(rows.get(item[key]), cells(columns, item));
    });
  }

  body.addEventListener("pointerover", (event) => (isAiming = Boolean(event.target.closest("td.actions, td.tick"))));
  body.addEventListener("pointerleave", () => (isAiming = false));
  return { element: h("div.card.listing", frame, nothing), show };
}
