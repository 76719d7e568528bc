// Whether the server answers. While it does not, a banner says that the page is out of date.

import { fill, h, set } from "./dom.js";

const CHECK_MS = 2000;
const PATIENCE_MS = 4000; // a frozen server takes the connection, and never answers

const banner = document.querySelector("#connection");
let lastHeard = new Date();

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const isStale = () => document.body.classList.contains("stale");

/** The server can be used again: clears the notices of the outage, and tells whoever listens for "recovered". */
export function recover() {
  document.querySelectorAll(".notice.outage").forEach((notice) => notice.remove());
  dispatchEvent(new Event("recovered"));
}

export const recovery = (signal) =>
  new Promise((resolve) => addEventListener("recovered", resolve, { once: true, signal }));

export async function checkConnection() {
  const answer = await fetch("healthz", { signal: AbortSignal.timeout(PATIENCE_MS), cache: "no-store" }).catch(
    () => {},
  );
  const isLost = !answer?.ok;
  if (!isLost) lastHeard = new Date();
  if (isLost === isStale()) return;
  document.body.classList.toggle("stale", isLost);
  const time = lastHeard.toLocaleTimeString();
  const text = `The server has not answered since ${time}, so this page is out of date. Trying again…`;
  fill(banner, isLost && h("p.notice.warn", set({ role: "alert" }), text));
  if (!isLost) recover();
}

export async function watchConnection() {
  for (;;) {
    await pause(CHECK_MS);
    if (!document.hidden) await checkConnection();
  }
}
