// A column is { title, cell(item, index), kind, optional }. An optional one is left out on a phone.

import { h, set } from "../dom.js";
import { scrolling } from "./blocks.js";

const selector = (tag, column) => [tag, column.kind, column.optional && "optional"].filter(Boolean).join(".");

export function cells(columns, item, index) {
  return columns.map((column) => {
    const content = column.cell(item, index);
    return h(selector("td", column), set({ title: typeof content === "string" && content }), content);
  });
}

export function tableAround(name, columns, body) {
  const titles = columns.map((column) =>
    h(
      selector("th", column),
      set({ scope: "col" }),
      column.kind === "actions" ? h("span.unseen", "Actions") : column.title,
    ),
  );
  return scrolling(name, h("table", h("thead", h("tr", titles)), body));
}

export const table = (name, columns, items) =>
  tableAround(
    name,
    columns,
    h(
      "tbody",
      items.map((item, index) => h("tr", cells(columns, item, index))),
    ),
  );
