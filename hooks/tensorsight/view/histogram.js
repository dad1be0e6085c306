/** Draws the histogram of a layer's output: of one step as bars, and of many steps as shaded columns. */
import { html, set, setText, svg } from "./dom.js";
import { number, toNumber } from "./format.js";
import { createPlot, extent, fraction, nearest } from "./plot.js";

/** @import { Histogram, PackedHistogram } from "./data.js" */
/** @import { Scene } from "./scene.js" */

const SHADES = 6;
const BOX = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };

/** @param {number} x @param {number} y @param {number} width @param {number} height */
const rectangle = (x, y, width, height) =>
  `M${x.toFixed(1)} ${y.toFixed(1)}h${width.toFixed(2)}v${height.toFixed(2)}h${(-width).toFixed(2)}z`;

/** An image of bars. Any bin that is not empty shows. */
export function createBars() {
  const path = svg("path", {});
  /** @param {Histogram | undefined} histogram */
  const draw = (histogram) => {
    const counts = histogram?.counts ?? [];
    const [most, width] = [Math.max(...counts), 100 / counts.length];
    const heights = counts.map((count) => (count > 0 ? Math.max((100 * count) / most, 6) : 0));
    set(path, {
      d: heights.map((height, at) => rectangle(at * width, 100 - height, width, height)).join(""),
    });
  };
  return { element: svg("svg", { class: "ts-bars", ...BOX }, path), draw };
}

/** @param {PackedHistogram | undefined} packed */
const endsOf = (packed) => (packed ? [toNumber(packed[0]) ?? NaN, toNumber(packed[1]) ?? NaN] : []);

/**
 * A path for each shade. A step's column reaches halfway to its neighbours.
 * @param {(PackedHistogram | undefined)[]} histograms
 * @param {Scene} scene
 * @param {[number, number]} range
 */
function shadedPaths(histograms, { sampled, span }, range) {
  const paths = Array(SHADES).fill("");
  const xs = sampled.map((step) => 100 * fraction(step, span));
  for (const [at, packed] of histograms.entries()) {
    const [bottom, top] = endsOf(packed).map((end) => 98 - 96 * fraction(end, range));
    if (!packed || !Number.isFinite(bottom - top)) continue;
    const [left, right] = [
      at ? (xs[at - 1] + xs[at]) / 2 : 0,
      at + 1 < xs.length ? (xs[at] + xs[at + 1]) / 2 : 100,
    ];
    const [x, width] = [+left.toFixed(1), +right.toFixed(1) - +left.toFixed(1)]; // which leaves no seam
    const height = (bottom - top) / packed[2].length;
    for (const [bin, digit] of [...packed[2]].entries()) {
      const shade = Math.ceil((SHADES * parseInt(digit, 36)) / 35) - 1;
      if (shade >= 0) paths[shade] += rectangle(x, bottom - (bin + 1) * height, width, height || 2);
    }
  }
  return paths;
}

/** Values run upwards and steps across, and common values are the strongest. @param {(step: number) => void} pick */
export function createHistogramChart(pick) {
  /** @type {(step: number) => string} */
  let read = () => "";
  const paths = Array.from({ length: SHADES }, (_, at) => svg("path", { opacity: (at + 1) / SHADES }));
  const [high, low] = [html("span", "ts-tick"), html("span", "ts-tick ts-low")];
  const picture = svg("svg", { class: "ts-shaded", ...BOX }, ...paths);
  const plot = createPlot("Histogram", [picture, high, low], (step) => read(step), pick);

  /** @param {Scene} scene @param {number} layer */
  const show = (scene, layer) => {
    const histograms = scene.histograms.map((column) => column.get(layer));
    const range = extent(histograms.flatMap(endsOf));
    plot.element.hidden = !range;
    if (!range) return;
    shadedPaths(histograms, scene, range).forEach((d, at) => set(paths[at], { d }));
    setText(high, number(range[1]));
    setText(low, number(range[0]));
    read = (step) => endsOf(histograms[nearest(scene.sampled, step)]).map(number).join(" … ");
    plot.show(scene, () => "");
  };
  return { element: plot.element, show };
}
