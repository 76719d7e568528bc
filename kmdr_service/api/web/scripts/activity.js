// Work that takes a while, and how its failures reach the user.

import { fill, h, patch, set } from "./dom.js";
import { notice } from "./parts/blocks.js";

const REFRESH_MS = 2000;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const failure = (error) => error.name !== "AbortError" && notice("bad", error.message);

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

/** Runs `refresh` now, and then regularly while the view is open and visible. Only the first failure is thrown. */
export async function keepFresh(refresh, messages, signal) {
  await refresh();
  (async () => {
    for (await pause(REFRESH_MS); !signal.aborted; await pause(REFRESH_MS)) {
      if (document.hidden) continue;
      try {
        await refresh();
        fill(messages);
      } catch (error) {
        patch(messages, failure(error));
        if (error.status === 401) return; // the user has closed the key prompt
      }
    }
  })();
}
