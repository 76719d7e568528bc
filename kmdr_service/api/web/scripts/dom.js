// Elements are built here and nowhere else. A string child always becomes a text node.

const isShown = (child) => child !== null && child !== undefined && child !== false;
const nodes = (children) => children.flat(Infinity).filter(isShown);

const builder = (namespace) => (selector, ...children) => {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Attributes ? children.shift().values : {};
  for (const [name, value] of Object.entries(attributes).filter(([, value]) => isShown(value))) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    else if (name === "class") element.classList.add(value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
};

// A class of its own, so that no object from a server's JSON can pass for attributes.
class Attributes {
  constructor(values) {
    this.values = values;
  }
}

/** Attributes for `h` and `svg`. A function listens for the event of that name; `style` is an object. */
export const set = (values) => new Attributes(values);

/** `h("p.quiet", set({ title }), ...children)`. Children may be nested; null, undefined and false are left out. */
export const h = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
}

/** Like `fill`, but leaves alone what has not changed, so that focus, selection and a click under way survive. */
export function patch(element, ...children) {
  const fresh = nodes(children).map((child) => (child instanceof Node ? child : new Text(child)));
  if (fresh.length !== element.childNodes.length) return fill(element, fresh);
  [...element.childNodes].forEach((old, index) => old.isEqualNode(fresh[index]) || old.replaceWith(fresh[index]));
}
