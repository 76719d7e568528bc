// Shows the view that the address names. A view is an async function of the route and of a signal that ends it.

import { failure } from "./activity.js";
import { get } from "./api.js";
import { recovery, watchConnection } from "./connection.js";
import { fill, h, set } from "./dom.js";
import { forgetKey } from "./key.js";
import { heading } from "./parts/blocks.js";
import { address, currentRoute } from "./routes.js";
import { aliasesView } from "./views/aliases.js";
import { compareView } from "./views/compare.js";
import { datasetView } from "./views/dataset.js";
import { jobView } from "./views/job.js";
import { datasetsView, jobsView, modelsView } from "./views/lists.js";
import { modelView } from "./views/model.js";
import { startView } from "./views/start.js";
import { workersView } from "./views/workers.js";

const SECTIONS = new Map([
  ["", { all: startView }],
  ["datasets", { all: datasetsView, one: datasetView }],
  ["jobs", { all: jobsView, one: jobView }],
  ["models", { all: modelsView, one: modelView }],
  ["compare", { all: compareView }],
  ["aliases", { all: aliasesView }],
  ["workers", { all: workersView }],
]);

const main = document.querySelector("main");
let leaving = new AbortController();

async function render(signal) {
  const route = currentRoute();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === address(route.section) ? "page" : null;
  }
  const view = SECTIONS.get(route.section)?.[route.id ? "one" : "all"];
  return view ? view({ ...route, signal }) : heading("There is no such page", "Choose a section above.");
}

function apology(error, signal) {
  if (error.isOutage) recovery(signal).then(() => show());
  const again = h("button", set({ click: () => show() }), "Try again");
  return [heading("This cannot be shown"), failure(error), h("div.row", again)];
}

/** A view that is only drawn again keeps its place on the screen, and its focus. */
async function show({ isAgain = false } = {}) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  main.inert = !isAgain;
  const content = await render(signal).catch((error) => apology(error, signal));
  if (signal.aborted) return;
  fill(main, h("div.stack", content));
  document.title = `${main.querySelector("h1").textContent} · KMDR Service`;
  main.inert = false;
  if (isAgain) return;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

async function showFooter() {
  const health = await get("healthz");
  const forget = () => {
    forgetKey();
    location.reload();
  };
  const forgetButton = health.needs_key && h("button", set({ click: forget }), "Forget the key");
  fill(document.querySelector("footer"), h("div.row", `KMDR Service ${health.version}`, forgetButton));
}

addEventListener("hashchange", () => show());
addEventListener("redraw", () => show({ isAgain: true }));
// A file dropped where nothing takes it would replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
show();
showFooter().catch(() => recovery().then(showFooter));
watchConnection();
