/** How gradient norms are judged, and pooled so that the one that matters is never averaged away. */

const VANISHING = 1e-7;
const EXPLODING = 1e3;

/** @typedef {"" | "vanishing" | "exploding" | "broken"} Health */

/**
 * @param {number | null} norm
 * @returns {Health}
 */
export function health(norm) {
  if (norm === null) return "";
  if (!Number.isFinite(norm)) return "broken";
  return norm > EXPLODING ? "exploding" : norm < VANISHING ? "vanishing" : "";
}

/** Signs that say the same as the colours. */
export const SIGNS = { "": "", vanishing: "▼ ", exploding: "▲ ", broken: "✕ " };

const SEVERITY = { "": 0, vanishing: 1, exploding: 2, broken: 3 };

/**
 * The less healthy of two norms; of two alike, the more extreme.
 * @param {number | null} a
 * @param {number | null} b
 */
export function worse(a, b) {
  if (a === null || b === null) return a ?? b;
  const [first, second] = [health(a), health(b)];
  if (first !== second) return SEVERITY[first] > SEVERITY[second] ? a : b;
  return first === "vanishing" ? Math.min(a, b) : Math.max(a, b);
}
