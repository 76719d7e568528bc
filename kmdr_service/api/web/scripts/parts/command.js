// A request as a curl command to copy.

import { actionButton } from "../activity.js";
import { h, set } from "../dom.js";
import { currentKey } from "../key.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The key itself is never shown. */
function curl(path, json) {
  return [
    `curl ${quoted(new URL(path, location.href).href)}`,
    currentKey() && '-H "Authorization: Bearer $KMDR_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${quoted(JSON.stringify(json))}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

/** `show(json)` sets the body that is posted to `path`. */
export function commandBox(path) {
  const text = h("pre", set({ tabindex: 0, role: "group", "aria-label": "curl command" }));
  const messages = h("div.stack");
  const done = h("small", set({ role: "status" }));

  async function copy() {
    getSelection().selectAllChildren(text);
    // Only HTTPS and loopback pages have a clipboard.
    await navigator.clipboard?.writeText(text.textContent);
    done.textContent = navigator.clipboard ? "Copied." : "Selected; copy it with the keyboard.";
  }

  function show(json) {
    text.textContent = curl(path, json);
    done.textContent = "";
  }

  return { element: [text, h("div.row", actionButton("Copy", messages, copy), done), messages], show };
}
