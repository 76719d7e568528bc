// The page's own addresses. They follow "#", so the server has one page to serve.

export function address(section, id, query) {
  const search = String(new URLSearchParams(query ?? ""));
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${search && `?${search}`}`;
}

export function go(...parts) {
  location.hash = address(...parts);
}

/** Changes the address of the present view, which stays as it is. */
export const relocate = (...parts) => history.replaceState(history.state, "", address(...parts));

/** Draws the present view again. */
export const redraw = () => dispatchEvent(new Event("redraw"));

/** What a view remembers comes back with Back, Forward and a reload. */
export const remember = (values) => history.replaceState(values, "");
export const remembered = () => history.state;

export function currentRoute() {
  const [where, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id] = where.split("/");
  return { section, id: id && decodeURIComponent(id), query: new URLSearchParams(query) };
}
