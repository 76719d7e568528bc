// Calls to the server. Paths are relative, so the page also works under a proxy's prefix.

import { checkConnection } from "./connection.js";
import { currentKey, replaceKey } from "./key.js";

export class Problem extends Error {
  /** `status` is 0 if there was no answer. `pointers` name the fields at fault, and `columns` a refused table's. */
  constructor(status, body = "") {
    const problem = body.startsWith("{") ? JSON.parse(body) : {};
    super(problem.detail ?? (status ? `the server answered with status ${status}` : "the server cannot be reached"));
    this.status = status;
    this.pointers = (problem.errors ?? []).map((fault) => fault.pointer);
    this.columns = problem.columns;
    this.isOutage = status === 401 || !problem.detail; // no answer, or only a proxy's
  }
}

export const path = (...parts) => ["v1", ...parts.map(encodeURIComponent)].join("/");

// A label such as a 19-digit id does not fit a double, and is kept as the text it came as.
const LONG_INTEGER = /[[,:]-?\d{16,}[\],}]/;
const keepDigits = (_, value, context) =>
  Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(context?.source) ? context.source : value;
const parse = (text) => JSON.parse(text, LONG_INTEGER.test(text) ? keepDigits : undefined);

// Headers are bytes, and the server compares them with its key's UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** Repeats `send(headers)` with a new key for as long as the server refuses the key and the user offers one. */
async function answered(send, signal) {
  for (;;) {
    const key = currentKey();
    const response = await send(key ? { Authorization: `Bearer ${asBytes(key)}` } : {}).catch(() => {
      if (signal?.reason?.name === "AbortError") throw signal.reason;
      checkConnection();
      throw new Problem(0);
    });
    if (response.status < 300) return response;
    if (response.status !== 401 || !(await replaceKey(key))) throw new Problem(response.status, await response.text());
  }
}

function request(url, { method = "GET", json, signal } = {}) {
  const type = json && { "Content-Type": "application/json" };
  const body = json && JSON.stringify(json);
  return answered((headers) => fetch(url, { method, body, signal, headers: { ...headers, ...type } }), signal);
}

export const jsonOf = async (response) => parse(await response.text());

export const get = (url, signal) => request(url, { signal }).then(jsonOf);
export const post = (url, json, signal) => request(url, { method: "POST", json, signal }).then(jsonOf);
export const put = (url, json) => request(url, { method: "PUT", json }).then(jsonOf);
export const amend = (url, json) => request(url, { method: "PATCH", json }).then(jsonOf);
export const remove = (url) => request(url, { method: "DELETE" });

let description;

/** The server's OpenAPI description, from which the forms take their fields. */
export const apiDescription = async () => (description ??= await get("openapi.json"));

/** Null if the record has been deleted. */
export const find = (url, signal) =>
  get(url, signal).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export async function getFile(url, signal) {
  const response = await request(url, { signal });
  const name = response.headers.get("Content-Disposition")?.match(/filename="(.+)"/)[1] ?? url.split("/").at(-1);
  return new File([await response.blob()], name);
}

/** Sends a file as the body, and gives the response. Unlike fetch, XMLHttpRequest tells how much of it has gone. */
export function sendFile(url, file, query, { headers, onProgress, signal }) {
  const send = (authorization) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const call = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
      call.open("POST", `${url}?${new URLSearchParams([["filename", file.name], ...query])}`);
      const all = { ...authorization, ...headers, "Content-Type": "application/octet-stream" };
      Object.entries(all).forEach((header) => call.setRequestHeader(...header));
      call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      call.onload = () => resolve(responseOf(call));
      call.onerror = call.onabort = reject;
      signal.addEventListener("abort", () => call.abort());
      call.send(file);
    });
  return answered(send, signal);
}

function responseOf(call) {
  const headers = [...call.getAllResponseHeaders().matchAll(/^(.+?): (.*)$/gm)].map((match) => match.slice(1));
  return new Response(call.response, { status: call.status, headers });
}

/** The server-sent events at `url`. EventSource cannot send the key. */
export async function* events(url, signal) {
  const reader = (await request(url, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield parse(line.slice("data:".length));
  }
}
