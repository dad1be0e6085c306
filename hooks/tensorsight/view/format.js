/** Numbers, shapes and places as short text. */

/** @import { Num } from "./data.js" */

/**
 * JSON has no NaN or infinity, so they arrive as strings.
 * @param {Num | undefined} value
 * @returns {number | null}
 */
export function toNumber(value) {
  if (typeof value !== "string") return value ?? null;
  return value === "inf" ? Infinity : value === "-inf" ? -Infinity : NaN;
}

/** @param {Num | undefined} raw */
export function number(raw) {
  const value = toNumber(raw);
  if (value === null) return "";
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "Inf" : "-Inf";
  const size = Math.abs(value);
  if (size === 0 || (size >= 0.01 && size < 1e4))
    return size >= 1e3 ? value.toFixed(0) : String(+value.toPrecision(3));
  return value.toExponential(1).replace("e+", "e");
}

/** @param {number} bytes */
export function byteSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${number(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const GROUPED = new Intl.NumberFormat("en-US");
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const integer = (value) => GROUPED.format(value);

/** @param {number} value */
export const count = (value) => (value ? COMPACT.format(value) : "");

/** @param {(number | null)[]} sizes */
export const shape = (sizes) => `[${sizes.map((size) => size ?? "?").join(", ")}]`;

/** @param {string} path */
export const baseName = (path) => path.slice(Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);
