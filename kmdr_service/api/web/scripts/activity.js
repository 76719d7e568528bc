// Work that takes a while, and how its failures reach the user.

import { pause } from "./connection.js";
import { fill, h, patch, set } from "./dom.js";
import { isKeyDeclined } from "./key.js";
import { notice } from "./parts/blocks.js";

const REFRESH_MS = 2000;
const REFRESH_LIMIT_MS = 30_000;
const TYPING_MS = 250;

/** The notice of an outage goes away by itself once the server answers again. */
export const failure = (error) =>
  error.name !== "AbortError" && notice(error.isOutage ? "bad.outage" : "bad", error.message);

/** A listener that runs `work` once at a time and puts its failure in `messages`. The button keeps its focus. */
export function action(messages, work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    const button = event.submitter ?? event.currentTarget;
    isBusy = true;
    button.setAttribute("aria-disabled", "true");
    fill(messages);
    try {
      await work();
    } catch (error) {
      fill(messages, failure(error));
      messages.scrollIntoView({ block: "nearest" });
    } finally {
      isBusy = false;
      button.removeAttribute("aria-disabled");
    }
  };
}

export const actionButton = (title, messages, work, attributes = {}) =>
  h("button", set({ type: "button", click: action(messages, work), ...attributes }), title);

/** A listener that runs `work` once the user has stopped typing. */
export function debounced(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, TYPING_MS);
  };
}

/**
 * Runs `refresh({ signal, isAsked })` now, and then regularly while the view is open and visible. Only the first
 * failure is thrown. Resolves to a function that runs it at once, for which `isAsked` is true.
 */
export async function keepFresh(refresh, messages, signal) {
  async function attempt(isAsked) {
    try {
      await refresh({ signal: AbortSignal.any([signal, AbortSignal.timeout(REFRESH_LIMIT_MS)]), isAsked });
      fill(messages);
    } catch (error) {
      patch(messages, !signal.aborted && notice("warn.outage", `This is out of date: ${error.message}`));
    }
  }

  await refresh({ signal, isAsked: true });
  (async () => {
    for (await pause(REFRESH_MS); !signal.aborted; await pause(REFRESH_MS))
      if (!document.hidden && !isKeyDeclined()) await attempt(false);
  })();
  return () => attempt(true);
}
