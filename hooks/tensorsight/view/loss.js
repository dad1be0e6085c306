/**
 * The loss curves: a chart for each optimizer, on the step axis that all charts share.
 *
 * A rebuilt model's curve joins the chart of its namesake, and so does validation if there is one optimizer.
 * A chart turns logarithmic when a divergence would otherwise flatten the rest of the run.
 */
import { fill, html, set, setText } from "./dom.js";
import { integer, number, toNumber } from "./format.js";
import { createLine, createPlot, extent, fraction, linePaths, nearest } from "./plot.js";

/** @import { Curve } from "./data.js" */
/** @import { Scene } from "./scene.js" */

const LOG_ABOVE_RATIO = 100;
const MAX_CHARTS = 6;
const SHADES = 4; // see .ts-curve in view.css

/** Of some curves, the one that is under way at a step, or else the nearest. @param {Curve[]} curves @param {number} step */
const curveAt = (curves, step) => curves.findLast(({ steps }) => steps[0] <= step) ?? curves[0];

/** @param {Curve[]} curves */
const families = (curves) => [...new Set(curves.map(({ family }) => family))];

/** @param {Curve} curve */
const ofOtherRun = (curve) => ({
  ...curve,
  family: `B: ${curve.family}`,
  label: `B: ${curve.label}`,
  compared: true,
});

/** @param {(step: number) => void} pickStep */
function createChart(pickStep) {
  /** @type {Curve[]} */
  let curves = [];
  let scale = "";
  const lines = html("div", "ts-curves");
  const [title, details] = [html("span"), html("div", "ts-details")];
  const [high, low] = [html("span", "ts-tick"), html("span", "ts-tick ts-low")];
  const mark = html("div", "ts-nan-mark", html("span", {}, "first NaN"));

  /** Curves beside the chart's own take turns with two colours, and run B's share those of run A's. @param {string} family */
  const styleOf = (family) => {
    const namesake = families(curves).indexOf(family.replace(/^B: /, ""));
    const at = namesake > 0 ? namesake : families(curves).indexOf(family);
    return at ? `ts-beside-${at % 2}` : "";
  };

  /** @param {number} step */
  const read = (step) => {
    const own = curves.filter(({ family }) => family === curves[0].family);
    const curve = curveAt(own, step);
    if (!curve) return "none seen";
    const at = nearest(curve.steps, step);
    const [update, lr] = [curve.update[at], curve.lr[at]];
    const others = families(curves)
      .slice(1)
      .map((family) => {
        const other = curveAt(
          curves.filter((one) => one.family === family),
          step,
        );
        const loss = other.loss[nearest(other.steps, other.compared ? curve.steps[at] : step)];
        const label = html("span", { title: other.label }, other.label);
        return html("span", styleOf(family), label, ` ${number(loss)}`);
      });
    const counts = [update !== null && `update ${integer(update)}`, lr !== null && `lr ${number(lr)}`, scale];
    setText(
      title,
      curve.label.replace(/^loss/, "Loss") + (curve.validation || curve.family === "loss" ? "" : " loss"),
    );
    fill(details, html("span", {}, counts.filter(Boolean).join(" · ")), ...others);
    return `${number(curve.loss[at])} at step ${integer(curve.steps[at])}`;
  };
  const plot = createPlot(title, [lines, high, low, mark], read, pickStep);
  plot.element.classList.add("ts-loss");
  plot.element.append(details);

  /** @param {Scene} scene @param {Curve[]} shown */
  const show = (scene, shown) => {
    curves = shown;
    if (!curves.length) setText(title, "Loss");
    const losses = curves.map(({ loss }) => loss.map(toNumber));
    const range = extent(losses.flat());
    const log = range !== null && range[0] > 0 && range[1] > range[0] * LOG_ABOVE_RATIO;
    const scaled = log ? losses.map((values) => values.map((value) => value && Math.log(value))) : losses;
    const bounds = extent(scaled.flat()) ?? [0, 1];
    const drawn = curves.map(({ steps, label, family, instance, validation, compared }, at) => {
      const line = createLine(`ts-curve ${styleOf(family)}${compared ? " ts-compared" : ""}`);
      line.draw(linePaths(steps, scaled[at], scene.span, bounds, validation));
      return set(line.element, { "data-curve": label, "data-shade": instance % SHADES });
    });
    fill(lines, ...drawn);
    setText(high, number(range?.[1]));
    scale = log ? "log scale" : "";
    setText(low, number(range?.[0]));
    mark.hidden = !scene.source;
    setText(mark.children[0], scene.source?.badge ?? "");
    const x = fraction(scene.source?.step ?? 0, scene.span);
    mark.style.left = `${100 * x}%`;
    mark.classList.toggle("ts-early", x < 0.5);
    plot.show(scene, () => read(scene.isLatest ? Infinity : (scene.step ?? Infinity)));
  };
  return { element: plot.element, show };
}

/** @param {(step: number) => void} pickStep */
export function createLossCharts(pickStep) {
  /** @type {ReturnType<typeof createChart>[]} */
  const charts = [];
  const more = html("div", "ts-details");
  const element = html("div", "ts-losses", more);

  /** @param {Scene} scene */
  const show = (scene) => {
    const isShared = families(scene.curves.filter(({ validation }) => !validation)).length < 2;
    const groups = isShared
      ? [scene.curves]
      : families(scene.curves).map((name) => scene.curves.filter(({ family }) => family === name));
    const shown = groups.slice(0, MAX_CHARTS);
    for (const extra of charts.splice(shown.length)) extra.element.remove();
    for (const [at, curves] of shown.entries()) {
      if (!charts[at]) more.before((charts[at] = createChart(pickStep)).element);
      const others = scene.compared.filter(({ family }) => isShared || family === curves[0].family);
      charts[at].show(scene, [...curves, ...others.map(ofOtherRun)]);
    }
    more.hidden = shown.length === groups.length;
    setText(more, `${groups.length - shown.length} more curves are in the export`);
  };
  return { element, show };
}
