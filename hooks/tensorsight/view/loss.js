/** The loss curve. It turns logarithmic when a divergence would otherwise flatten the rest of the run. */
import { html, setText } from "./dom.js";
import { integer, number } from "./format.js";
import { createLine, createPlot, extent, fraction, linePaths, nearest } from "./plot.js";

/** @import { Scene } from "./scene.js" */

const LOG_ABOVE_RATIO = 100;

/** @param {(step: number) => void} pickStep */
export function createLossChart(pickStep) {
  /** @type {Scene["loss"]} */
  let loss = { steps: [], values: [] };
  const line = createLine("ts-curve");
  const [high, low] = [html("span", "ts-tick"), html("span", "ts-tick ts-low")];
  const mark = html("div", "ts-nan-mark", html("span", {}, "first NaN"));

  /** @param {number} step */
  const read = (step) => {
    const at = nearest(loss.steps, step);
    return at < 0 ? "none seen" : `${number(loss.values[at])} at step ${integer(loss.steps[at])}`;
  };
  const plot = createPlot("Loss", [line.element, high, low, mark], read, pickStep);
  plot.element.classList.add("ts-loss");

  /** @param {Scene} scene */
  const show = (scene) => {
    loss = scene.loss;
    const range = extent(loss.values);
    const log = range !== null && range[0] > 0 && range[1] > range[0] * LOG_ABOVE_RATIO;
    const values = log ? loss.values.map((value) => value && Math.log(value)) : loss.values;
    line.draw(linePaths(loss.steps, values, scene.span, extent(values) ?? [0, 1]));
    setText(high, number(range?.[1]) + (log ? " (log scale)" : ""));
    setText(low, number(range?.[0]));
    mark.hidden = !scene.source;
    const x = fraction(scene.source?.step ?? 0, scene.span);
    mark.style.left = `${100 * x}%`;
    mark.classList.toggle("ts-early", x < 0.4);
    plot.show(scene, read(scene.step === scene.steps.at(-1) ? Infinity : (scene.step ?? Infinity)));
  };
  return { element: plot.element, show };
}
