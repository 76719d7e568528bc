// The small pieces that every view is made of.

import { h, set } from "../dom.js";
import { sentence } from "../format.js";
import { reworded } from "../wording.js";

const TONES = { succeeded: "good", ready: "good", failed: "bad", down: "bad", cancelled: "idle", waiting: "warn" };

export const badge = (state, text = state) => h("span.badge", set({ class: TONES[state] }), sentence(text));

/** `tone` is "warn", "bad" or "idle", with any further classes after dots. */
export const notice = (tone, text) =>
  h(`p.notice.${tone}`, set({ role: tone.startsWith("bad") && "alert" }), reworded(text));

export const warnings = (texts = []) => texts.map((text) => notice("warn", text));

export const heading = (title, summary, ...actions) =>
  h("div.heading", h("div", h("h1", title), summary && h("p", summary)), h("div.row", actions));

export const card = (title, summary, ...content) =>
  h("section.card", set({ "aria-label": title }), h("header", h("h2", title), summary && h("small", summary)), content);

const terms = (kind) => (pairs) =>
  h(
    `dl.${kind}`,
    pairs.filter(Boolean).map(([term, value]) => h("div", h("dt", term), h("dd", value))),
  );

/** Both take [term, value] pairs and skip falsy ones: `stats` in large type, `facts` as a list. */
export const stats = terms("stats");
export const facts = terms("facts");

export const link = (href, ...content) => h("a", set({ href }), content);
export const linkButton = (href, title) => h("a.button", set({ href }), title);
export const disclosure = (title, ...content) => h("details", h("summary", title), h("div.stack", content));

/** A box for what may be wider or taller than the screen. It takes focus, so that the arrow keys move it. */
export const scrolling = (name, content) =>
  h("div.scroll", set({ tabindex: 0, role: "group", "aria-label": name }), content);

/** Opens the dashboard of a `/v1/cluster` answer, if it has one. */
export function dashboardLink(cluster) {
  if (!/^(https?:)?\//.test(cluster?.dashboard)) return null;
  return h("a.button", set({ href: cluster.dashboard, target: "_blank", rel: "noopener" }), "Dask dashboard ↗");
}
