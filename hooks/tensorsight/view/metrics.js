/** A metric's value for a layer, as text and as a line. */
import { byteSize, number, toNumber } from "./format.js";
import { extent, linePaths } from "./plot.js";

/** @import { LayerSample, Metric, Num } from "./data.js" */
/** @import { Scene, Series } from "./scene.js" */

const LOG_ABOVE_RATIO = 30;

/** @param {LayerSample & Record<string, any>} sample @param {string} name @returns {Num | undefined} */
export const measured = (sample, name) => sample.metrics?.[name] ?? sample[name];

/** @param {LayerSample} sample @param {Series} metric */
export const valueOf = (sample, { name, fallback, isJudged }) =>
  toNumber((isJudged ? sample.backward : null) ?? measured(sample, name) ?? measured(sample, fallback));

/** As `LayerSample.is_estimate` in trace/records.py. @param {Metric} metric @param {LayerSample | undefined} sample */
export const isEstimate = ({ of }, sample) =>
  of === "update" || (of === "distribution" && !sample?.histogram?.exact);

/** @param {number | null} value @param {Metric} metric */
export function metricText(value, { scale }, estimated = false) {
  if (value === null || !Number.isFinite(value)) return number(value);
  if (scale === "bytes") return byteSize(value);
  return (estimated ? "≈" : "") + (scale === "share" ? `${number(100 * value)}%` : number(value));
}

/**
 * The line of a metric's values in the sampled steps, and their range. A 0 lies at the foot of a log scale.
 * @param {(number | null)[]} values
 * @param {Scene} scene
 * @param {Metric} metric
 */
export function seriesPaths(values, { sampled, span }, { scale }) {
  const range = extent(values);
  const [least, most] = extent(values.filter(Boolean)) ?? [0, 0];
  const isLog = scale === "log" && least > 0 && most > least * LOG_ABOVE_RATIO;
  const foot = range?.[0] ? least : least / 10;
  const scaled = isLog
    ? values.map((value) => (value === null ? null : Math.log(Math.max(value, foot))))
    : values;
  return { paths: linePaths(sampled, scaled, span, extent(scaled) ?? [0, 0]), range, isLog };
}
