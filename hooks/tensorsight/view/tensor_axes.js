/** The viewer's row of axes: each runs down, across or through the colours, or is fixed at an index. */
import { fill, html } from "./dom.js";
import { integer } from "./format.js";

/** @import { Facts, Plane } from "./tensor_data.js" */
/** @typedef {"rows" | "columns" | "channels"} Role */

/** @type {Record<Role, string>} */
const ROLES = { rows: "down", columns: "across", channels: "colour" };
const MIN_IMAGE_SIDE = 8;

/** @param {Plane} plane @param {number} axis */
export const roleOf = (plane, axis) =>
  /** @type {Role[]} */ (Object.keys(ROLES)).find((role) => plane[role] === axis);

/** The last two axes that are longer than 1, or what looks like an image. @param {number[]} shape @returns {Plane} */
export function firstPlane(shape) {
  const plane = { index: shape.map(() => 0), region: null, channels: null };
  const last = shape.length - 1;
  for (const [channels, rows, columns] of [
    [last - 2, last - 1, last],
    [last, last - 2, last - 1],
  ]) {
    const [short, long] = [shape[rows], shape[columns]].sort((a, b) => a - b);
    const isImage = last >= 2 && shape[channels] === 3 && short >= MIN_IMAGE_SIDE && long <= 2 * short;
    if (isImage) return { ...plane, channels, rows, columns };
  }
  const long = shape.flatMap((size, axis) => (size > 1 ? [axis] : []));
  return { ...plane, rows: long.at(-2) ?? null, columns: long.at(-1) ?? null };
}

/** @param {(plane: Plane) => void} change */
export function createAxes(change) {
  const element = html("div", "ts-axes");
  /** @type {Plane} */
  let plane;
  /** @type {(() => void)[]} */
  let updates = [];

  /** The axis that had the role takes this one's. @param {number} axis @param {Role | ""} role */
  function assign(axis, role) {
    const next = { ...plane, region: null };
    const before = roleOf(plane, axis);
    if (before) next[before] = role && before !== "channels" && role !== "channels" ? plane[role] : null;
    if (role) next[role] = axis;
    change(next);
  }

  /** @param {string} name @param {number} size @param {number} axis */
  function control(name, size, axis) {
    const roles = Object.entries(ROLES).filter(([role]) => role !== "channels" || size === 3);
    const options = [["", "at"], ...roles].map(([value, text]) => html("option", { value }, text));
    const role = html("select", { "aria-label": `Role of ${name}` }, ...options);
    const bounds = { min: 0, max: size - 1 };
    const slider = html("input", { type: "range", "aria-label": `Slide ${name}`, ...bounds });
    const field = html("input", { type: "number", "aria-label": `Index of ${name}`, ...bounds });
    role.addEventListener("change", () => assign(axis, /** @type {Role} */ (role.value)));
    for (const input of [slider, field]) {
      input.addEventListener("input", () => {
        if (!input.value) return;
        const at = Math.max(0, Math.min(Math.round(input.valueAsNumber), size - 1));
        change({ ...plane, index: plane.index.with(axis, at) });
      });
    }
    updates.push(() => {
      role.value = roleOf(plane, axis) ?? "";
      field.hidden = Boolean(role.value);
      slider.hidden = field.hidden || size === 1;
      slider.valueAsNumber = field.valueAsNumber = plane.index[axis];
    });
    const label = [html("code", {}, name), html("span", "ts-dim", integer(size))];
    return html("div", "ts-tensor-axis", ...label, role, slider, field);
  }

  return {
    element,
    /** @param {Facts} facts */
    build({ shape, axes }) {
      updates = [];
      fill(element, ...shape.map((size, axis) => control(axes?.[axis] ?? `axis ${axis}`, size, axis)));
    },
    /** @param {Plane} shown */
    show(shown) {
      plane = shown;
      for (const update of updates) update();
    },
  };
}
