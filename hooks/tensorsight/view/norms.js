/** How gradient norms are judged, and pooled so that the one that matters is never averaged away. */

/** @typedef {"" | "vanishing" | "exploding" | "broken"} Health */
/** @typedef {{low: number, high: number}} Limits Of a healthy norm. */

/**
 * @param {number | null} norm
 * @param {Limits} limits
 * @returns {Health}
 */
export function health(norm, { low, high }) {
  if (norm === null) return "";
  if (!Number.isFinite(norm)) return "broken";
  return norm > high ? "exploding" : norm < low ? "vanishing" : "";
}

/** Signs that say the same as the colours. */
export const SIGNS = { "": "", vanishing: "▼ ", exploding: "▲ ", broken: "✕ " };

const SEVERITY = { "": 0, vanishing: 1, exploding: 2, broken: 3 };

/**
 * The less healthy of two norms; of two alike, the more extreme.
 * @param {number | null} a
 * @param {number | null} b
 * @param {Limits} limits
 */
export function worse(a, b, limits) {
  if (a === null || b === null) return a ?? b;
  const [first, second] = [health(a, limits), health(b, limits)];
  if (first !== second) return SEVERITY[first] > SEVERITY[second] ? a : b;
  return Math.abs(a) < Math.abs(b) === (first === "vanishing") ? a : b;
}

/** @param {(number | null)[]} norms @param {Limits} limits */
export const worst = (norms, limits) => norms.reduce((a, b) => worse(a, b, limits), null);
