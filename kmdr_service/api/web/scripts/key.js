// The API key: asked for when the server wants one, and kept until the tab closes.

import { recover } from "./connection.js";
import { fill, h, set } from "./dom.js";
import { field } from "./parts/fields.js";
import { notice } from "./parts/blocks.js";

const STORED_AS = "kmdr-api-key";
const banner = document.querySelector("#key");
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED_AS);
export const isKeyDeclined = () => banner.hasChildNodes();
export const forgetKey = () => sessionStorage.removeItem(STORED_AS);

/** Resolves to whether there is a key other than `refused` to try. Requests that fail together share one prompt. */
export async function replaceKey(refused) {
  if (currentKey() && currentKey() !== refused) return true;
  forgetKey();
  asking ??= prompt(refused !== null).finally(() => (asking = null));
  return asking;
}

async function prompt(wasWrong) {
  const input = h("input", set({ type: "password", required: true, autocomplete: "off" }));
  const dialog = h(
    "dialog",
    set({ "aria-label": "This server needs its key" }),
    h(
      "form.stack",
      set({ submit }),
      h("h2", "This server needs its key"),
      wasWrong && notice("bad", "That key is wrong."),
      field("API key", input, "The value of KMDR_API_KEY on the server. It is kept until you close this tab."),
      h("div.row", h("button.primary", "Continue")),
    ),
  );

  function submit(event) {
    event.preventDefault();
    sessionStorage.setItem(STORED_AS, input.value.trim());
    dialog.close();
  }

  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  dialog.remove();
  const [isGiven, wasDeclined] = [currentKey() !== null, isKeyDeclined()];
  const later = h("button", set({ click: () => replaceKey(null) }), "Enter the key");
  fill(banner, !isGiven && h("div.notice.warn.row", "Without its key, the server shows nothing new.", later));
  if (isGiven && wasDeclined) recover();
  return isGiven;
}
