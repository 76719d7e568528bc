// Elements are built here and nowhere else. A string child always becomes a text node.

const isShown = (child) => child !== null && child !== undefined && child !== false;
const nodes = (children) => children.flat(Infinity).filter(isShown);

const builder =
  (namespace) =>
  (selector, ...children) => {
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

/** A name that, if it must wrap, does so after an underscore. */
export const breakable = (name) => name.split(/(?<=_)/).map((part, index) => [index > 0 && h("wbr"), part]);

const FOCUSABLE = "a, button, input, select, textarea, summary";
const identityOf = (it) => [it.tagName, it.ariaLabel ?? it.labels?.[0]?.textContent ?? it.textContent, it.hash].join();

/** If `change` takes the focus from within `element`, it goes to the same control, or else to what surrounds it. */
export function keepingFocus(element, change) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  const identity = focused && identityOf(focused);
  change();
  if (!focused || focused === document.activeElement) return;
  const successor = [...element.querySelectorAll(FOCUSABLE)].find((it) => identityOf(it) === identity);
  (successor ?? element.closest("[tabindex]:not([hidden])"))?.focus({ preventScroll: true });
}

export function fill(element, ...children) {
  keepingFocus(element, () => element.replaceChildren(...nodes(children)));
}

/** Like `fill`, but leaves alone what has not changed, so that selection and a click under way survive. */
export function patch(element, ...children) {
  const fresh = nodes(children).map((child) => (child instanceof Node ? child : new Text(child)));
  if (fresh.length !== element.childNodes.length) return fill(element, fresh);
  keepingFocus(element, () =>
    [...element.childNodes].forEach((old, index) => old.isEqualNode(fresh[index]) || old.replaceWith(fresh[index])),
  );
}
