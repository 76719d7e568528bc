// The page's own addresses. They follow "#", so the server has one page to serve.

export function address(section, id, query) {
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${query ? `?${new URLSearchParams(query)}` : ""}`;
}

export function go(...parts) {
  location.hash = address(...parts);
}

export function currentRoute() {
  const [where, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id] = where.split("/");
  return { section, id: id && decodeURIComponent(id), query: new URLSearchParams(query) };
}
