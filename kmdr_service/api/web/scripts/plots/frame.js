// The frame of every plot. It is drawn at the size it has on screen, so its text is as large on a phone as anywhere.

import { fill, h, set, svg } from "../dom.js";

const DIGIT_WIDTH = 7;
const MARGIN = { top: 8, right: 16, bottom: 42 };

const clipped = (text, room) => (text.length * DIGIT_WIDTH > room ? `${text.slice(0, room / DIGIT_WIDTH - 1)}…` : text);
const widest = (axis) => DIGIT_WIDTH * Math.max(...axis.ticks.map((tick) => axis.write(tick).length));
const label = (text, attributes) => svg("text", set({ "text-anchor": "middle", ...attributes }), text);

function draw({ x, y, xTitle, yTitle, description, marks }, width, height) {
  const box = { x: 30 + widest(y), y: MARGIN.top, height: height - MARGIN.top - MARGIN.bottom };
  box.width = width - box.x - MARGIN.right;
  const [right, bottom] = [box.x + box.width, box.y + box.height];
  const across = (value) => box.x + x.share(value) * box.width;
  const up = (value) => bottom - y.share(value) * box.height;
  const every = Math.ceil((x.ticks.length * (widest(x) + 6)) / box.width);
  return svg(
    "svg",
    set({ width, height, role: "img", "aria-label": description }),
    x.ticks.map((tick, index) => [
      svg("line.grid", set({ x1: across(tick), x2: across(tick), y1: box.y, y2: bottom })),
      index % every === 0 && label(x.write(tick), { x: across(tick), y: bottom + 18 }),
    ]),
    y.ticks.map((tick) => [
      svg("line.grid", set({ x1: box.x, x2: right, y1: up(tick), y2: up(tick) })),
      label(y.write(tick), { x: box.x - 8, y: up(tick) + 4, "text-anchor": "end" }),
    ]),
    label([clipped(xTitle, box.width), svg("title", xTitle)], { x: box.x + box.width / 2, y: height - 3 }),
    label([clipped(yTitle, box.height), svg("title", yTitle)], {
      transform: `translate(10 ${box.y + box.height / 2}) rotate(-90)`,
    }),
    marks({ across, up, box }),
  );
}

/**
 * An element whose `show(data)` draws `describe(data)`: the axes `x` and `y`, their titles, a `description` for screen
 * readers, and `marks({ across, up, box })`, which is given the way from values to pixels.
 */
export function plot(describe, selector = "div.plot") {
  const element = h(selector);
  let figure = null;

  function redraw() {
    if (figure && element.clientWidth) fill(element, draw(figure, element.clientWidth, element.clientHeight));
  }

  new ResizeObserver(redraw).observe(element);
  element.show = (data) => {
    figure = describe(data);
    redraw();
    return element;
  };
  return element;
}
