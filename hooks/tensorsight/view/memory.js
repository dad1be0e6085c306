/** The memory in use on the device after each sampled pass, under its peak so far. */
import { html, set, setText } from "./dom.js";
import { byteSize, integer } from "./format.js";
import { createLine, createPlot, extent, linePaths, nearest } from "./plot.js";

/** @import { MemoryCurve } from "./data.js" */
/** @import { Scene } from "./scene.js" */

/** @param {(step: number) => void} pickStep */
export function createMemoryChart(pickStep) {
  /** @type {MemoryCurve | null} */
  let curve = null;
  const title = html("span");
  const [used, peak] = [createLine("ts-curve"), createLine("ts-curve ts-beside-1")];

  /** @param {number} step */
  const read = (step) => {
    if (!curve) return "";
    const at = nearest(curve.steps, step);
    const most = curve.peak[at];
    set(title, { title: `at step ${integer(curve.steps[at])}` });
    return byteSize(curve.used[at]) + (most === null ? "" : `, peak ${byteSize(most)}`);
  };
  const plot = createPlot(title, [peak.element, used.element], read, pickStep);
  plot.element.classList.add("ts-memory");

  /** The CPU's figure is the whole process's, so it shows only if `isAsked`. @param {Scene} scene @param {boolean} isAsked */
  const show = (scene, isAsked) => {
    curve = scene.memory;
    plot.element.hidden = !curve || (curve.device === "cpu" && !isAsked);
    if (!curve || plot.element.hidden) return;
    setText(title, curve.device === "cpu" ? "Process memory" : `Memory of ${curve.device}`);
    /** @type {[number, number]} */
    const range = [0, extent([...curve.used, ...curve.peak])?.[1] ?? 1];
    used.draw(linePaths(curve.steps, curve.used, scene.span, range));
    peak.draw(linePaths(curve.steps, curve.peak, scene.span, range));
    plot.show(scene, () => read(scene.isLatest ? Infinity : (scene.step ?? Infinity)));
  };
  return { element: plot.element, show };
}
