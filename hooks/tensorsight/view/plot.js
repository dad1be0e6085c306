/** What the charts share: a step axis, the cursor at the shown step, the first NaN's mark, and line drawing. */
import { html, set, setText, svg } from "./dom.js";

/** @import { Scene } from "./scene.js" */

/**
 * The smallest and largest finite value, or null if there is none.
 * @param {Iterable<number | null>} values
 * @returns {[number, number] | null}
 */
export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value === null || !Number.isFinite(value)) continue;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : null;
}

/**
 * Where a value lies in a range, from 0 to 1.
 * @param {number} value
 * @param {[number, number]} range
 */
export const fraction = (value, [low, high]) => (high > low ? (value - low) / (high - low) : 0.5);

/**
 * SVG paths in a 100 by 100 box: the line where values are finite, and a bar along the top where they are not.
 * @param {number[]} steps
 * @param {(number | null)[]} values
 * @param {[number, number]} span
 * @param {[number, number]} range
 * @param {boolean} marked Whether each value also gets a dot.
 */
export function linePaths(steps, values, span, range, marked = false) {
  const paths = { line: "", broken: "", dots: "" };
  let last = "";
  for (const [at, value] of values.entries()) {
    if (value === null) continue;
    const x = (100 * fraction(steps[at], span)).toFixed(1);
    const kind = Number.isFinite(value) ? "line" : "broken";
    const y = (kind === "line" ? 94 - 88 * fraction(value, range) : 6).toFixed(1);
    paths[kind] += kind === last ? `L${x} ${y}` : `M${x} ${y}h0`;
    if (marked && kind === "line") paths.dots += `M${x} ${y}h0`;
    last = kind;
  }
  return paths;
}

/** An image that draws the result of `linePaths`. @param {string} style */
export function createLine(style) {
  const kinds = /** @type {const} */ (["line", "dots", "broken"]);
  const parts = kinds.map((kind) =>
    svg("path", { class: kind === "line" ? "ts-line" : `ts-line ts-${kind}` }),
  );
  const box = { class: style, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  /** @param {ReturnType<typeof linePaths>} paths */
  const draw = (paths) => kinds.forEach((kind, at) => set(parts[at], { d: paths[kind] }));
  return { element: svg("svg", box, ...parts), draw };
}

/**
 * A titled frame. Pointing at it reads a value out, and a click picks it.
 * @param {Node | string} title
 * @param {Element[]} content
 * @param {(step: number, y: number) => string} read `y` runs from 0 at the top to 1.
 * @param {(step: number, y: number) => void} pick
 */
export function createPlot(title, content, read, pick) {
  const reading = html("span", "ts-reading");
  const cursor = html("div", "ts-cursor");
  const area = html("div", "ts-plot", ...content, cursor);
  const element = html("figure", "ts-chart", html("figcaption", {}, html("span", {}, title), reading), area);
  /** @type {[number, number]} */
  let span = [0, 0];
  let resting = () => "";
  /** @type {MouseEvent | null} */
  let pointer = null;

  /** @param {MouseEvent} event @returns {[number, number]} */
  const under = ({ clientX, clientY }) => {
    const box = area.getBoundingClientRect();
    const step = span[0] + (span[1] - span[0]) * fraction(clientX, [box.left, box.right]);
    return [Math.round(step), Math.min(Math.max(fraction(clientY, [box.top, box.bottom]), 0), 0.9999)];
  };
  /** @param {MouseEvent | null} event */
  const point = (event) => {
    pointer = event;
    setText(reading, event ? read(...under(event)) : resting());
  };
  area.addEventListener("pointermove", point);
  area.addEventListener("pointerleave", () => point(null));
  area.addEventListener("click", (event) => pick(...under(event)));

  /** @param {Scene} scene @param {() => string} text What to read out when nothing is pointed at. */
  const show = (scene, text) => {
    span = scene.span;
    resting = text;
    cursor.hidden = scene.isLatest;
    cursor.style.left = `${100 * fraction(scene.step ?? 0, span)}%`;
    point(pointer);
  };
  return { element, area, show };
}

/**
 * The index of the entry nearest to `step` in a sorted list, or -1 if that is empty.
 * @param {number[]} steps
 * @param {number} step
 */
export function nearest(steps, step) {
  const after = steps.findIndex((candidate) => candidate >= step);
  if (after < 0) return steps.length - 1;
  return after > 0 && step - steps[after - 1] < steps[after] - step ? after - 1 : after;
}
