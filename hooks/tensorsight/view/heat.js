/**
 * One metric by layer (down, in call order) and step (across).
 *
 * Healthy values share one quiet ramp, and each kind of trouble has a pattern of its own besides a colour.
 * Where several cells fall on one pixel the worst wins, so one bad layer in thousands still shows.
 */
import { createPicker, fill, html, set, setText } from "./dom.js";
import { integer } from "./format.js";
import { isEstimate, metricText } from "./metrics.js";
import { health, SIGNS, worse } from "./norms.js";
import { createPlot, extent, fraction, nearest } from "./plot.js";
import { inOrder, lineage } from "./tree.js";

/** @import { Layer } from "./data.js" */
/** @import { Limits } from "./norms.js" */
/** @import { Scene, Series } from "./scene.js" */
/** @import { State } from "./state.js" */
/** @import { Branch } from "./tree.js" */

const RAMP = [
  [22, 42, 74],
  [28, 88, 122],
  [42, 140, 148],
  [112, 194, 166],
  [214, 238, 196],
];
const LEGEND = { vanishing: 0, exploding: 1e30, NaN: NaN };
const MIN_CELL = 2; // pixels; a thinner one could not show its pattern

/** @param {number[]} rgb @returns {number} The four bytes of an opaque pixel. */
const pixel = (rgb) => new Uint32Array(new Uint8Array([...rgb, 255]).buffer)[0];

const SHADES = Array.from({ length: 64 }, (_, shade) => {
  const at = (shade / 64) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(at));
  return pixel(from.map((channel, index) => channel + (to[index] - channel) * (at % 1)));
});

/** @param {number[]} ground @param {number[]} ink @param {(x: number, y: number) => boolean} inked */
const pattern = (ground, ink, inked) => ({ ground: pixel(ground), ink: pixel(ink), inked });

const PATTERNS = {
  vanishing: pattern([74, 44, 128], [206, 184, 255], (x, y) => x % 3 === 1 && y % 2 === 0),
  exploding: pattern([255, 176, 46], [150, 82, 0], (x, y) => (x + y) % 4 === 0),
  broken: pattern([226, 58, 62], [116, 12, 24], (x, y) => (x + y) % 6 === 0 || (x + 5 * y) % 6 === 0),
};

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number} cssWidth
 * @param {number} cssHeight
 * @param {(number | null)[][]} cells Rows of norms, stretched over the canvas.
 * @param {[number, number]} range The norms at the ends of the ramp.
 * @param {Limits} limits
 * @param {boolean} isLog
 */
function paint(canvas, cssWidth, cssHeight, cells, [low, high], limits, isLog) {
  // One pixel of the canvas is a whole number of the screen's, or the patterns would shimmer.
  const scale = devicePixelRatio / Math.max(1, Math.round(devicePixelRatio));
  const [width, height] = [Math.round(cssWidth * scale), Math.round(cssHeight * scale)];
  if (!width || !height) return; // a page may be hidden so briefly that no resize tells of its return
  Object.assign(canvas, { width, height });
  if (!cells.length) return;
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const scaled = isLog ? Math.log : Number;
  const fills = cells.map((row) =>
    row.map((norm) => {
      const kind = health(norm, limits);
      if (kind || norm === null) return kind ? PATTERNS[kind] : 0;
      return SHADES[norm < low ? 0 : Math.floor(63 * fraction(scaled(norm), [scaled(low), scaled(high)]))];
    }),
  );
  for (let y = 0; y < height; y++) {
    const row = fills[Math.floor((y * fills.length) / height)];
    for (let x = 0; x < width; x++) {
      const fill = row[Math.floor((x * row.length) / width)] ?? 0;
      pixels[y * width + x] = typeof fill === "number" ? fill : fill.inked(x, y) ? fill.ink : fill.ground;
    }
  }
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

/** @type {WeakMap<object, {layout: string, column: (number | null)[]}>} A step's norms, pooled into rows. */
const pooled = new WeakMap();

/**
 * Pools the history into `rows` by `columns` cells. A column with no sample of its own repeats the one before.
 * @param {Scene} scene
 * @param {Series} metric
 * @param {Layer[]} layers
 * @param {number} rows
 * @param {number} columns
 */
function pool({ sampled: steps, span, lastStep }, { columns: history, limits }, layers, rows, columns) {
  const columnOf = steps.map((step) => Math.min(Math.floor(columns * fraction(step, span)), columns - 1));
  const sampled = new Set(columnOf);
  /** @type {(number | null)[][]} */
  const cells = Array.from({ length: rows }, () => Array(columns).fill(null));
  const layout = `${rows} ${limits.low} ${limits.high} ${layers.map(({ id }) => id)}`;
  history.forEach((norms, at) => {
    if (pooled.get(norms)?.layout !== layout) {
      const column = Array(rows).fill(null);
      for (const [index, { id }] of layers.entries()) {
        const row = Math.floor((index * rows) / layers.length);
        column[row] = worse(column[row], norms.get(id) ?? null, limits);
      }
      pooled.set(norms, { layout, column });
    }
    pooled.get(norms)?.column.forEach((norm, row) => {
      cells[row][columnOf[at]] = worse(cells[row][columnOf[at]], norm, limits);
    });
  });
  const end = Math.min(Math.floor(columns * fraction(lastStep, span)) + 1, columns);
  for (let column = 1; column < end; column++) {
    if (!sampled.has(column)) for (const row of cells) row[column] = row[column - 1];
  }
  return cells;
}

/** @param {(number | null)[]} norms @param {number} width */
function swatch(norms, width) {
  const canvas = html("canvas", { "aria-hidden": "true" });
  paint(canvas, width, 9, [norms], [1, Math.E], { low: 1, high: Math.E }, true);
  return canvas;
}

/** @param {(step: number, layer: Layer | undefined) => void} pick @param {State} state @param {() => void} changed */
export function createHeatMap(pick, state, changed) {
  /** @type {Layer[]} */
  let layers = [];
  /** @type {Scene} */
  let scene;
  const chosen = () => scene.metrics.find(({ name }) => name === state.metric) ?? scene.metrics[0];
  const title = html("span", {}, "Gradient norms");
  const picker = createPicker("Metric", (name) => ((state.metric = name), changed()));
  const canvas = html("canvas", { role: "img" });
  const spot = html("div", { class: "ts-nan-spot", title: "The layer of the first NaN" });
  const bounds = html("div", "ts-models");
  const band = html("div", { class: "ts-band", hidden: "" });
  const [low, high, firstStep, lastStep] = Array.from({ length: 4 }, () => html("span"));

  /** @param {number} y */
  const layerAt = (y) => layers[Math.floor(y * layers.length)];
  /** @param {number} step @param {number} y */
  const read = (step, y) => {
    const [layer, metric] = [layerAt(y), chosen()];
    const norm = metric.columns[nearest(scene.sampled, step)]?.get(layer?.id) ?? null;
    const text = metricText(norm, metric, isEstimate(metric, scene.sample.get(layer?.id)));
    return layer ? `${SIGNS[health(norm, metric.limits)]}${text || "none"} · ${layer.label}` : "";
  };
  const heading = html("span", {}, title, picker.element);
  const plot = createPlot(heading, [canvas, bounds, band, spot], read, (step, y) => pick(step, layerAt(y)));
  const ramp = Array.from({ length: 32 }, (_, at) => Math.exp(at / 32));
  const signs = Object.entries(LEGEND).map(([word, norm]) => html("span", {}, swatch([norm], 9), word));
  const legend = html("div", "ts-legend", html("span", {}, low, swatch(ramp, 32), high), ...signs);
  plot.element.append(html("div", "ts-axis", firstStep, lastStep), legend);

  /** The first and the last row of a branch's layers. @param {Branch} branch */
  const rowsOf = (branch) => {
    const ids = new Set(inOrder([branch]).map(({ id }) => id));
    return extent(layers.map(({ id }, row) => (ids.has(id) ? row : null)));
  };

  /** @param {Scene} shown */
  const show = (shown) => {
    scene = shown;
    const metric = chosen();
    const { limits, isJudged } = metric;
    picker.show({ options: scene.metrics.map(({ name, title }) => [name, title]), chosen: metric.name });
    title.hidden = !picker.element.hidden;
    for (const sign of signs.slice(0, 2)) sign.hidden = !isJudged;
    // A parent's value includes its children's, so only the innermost layers that have one get a row.
    const all = inOrder(scene.roots);
    const candidates = /^(parameter|update)/.test(metric.of)
      ? all.filter(({ parameters }) => parameters)
      : all;
    const measured = candidates.filter(({ id }) => metric.columns.some((values) => values.get(id) != null));
    const parents = new Set(measured.map(({ parent }) => parent));
    layers = measured.filter(({ id }) => !parents.has(id));

    const { clientWidth: width, clientHeight: height } = plot.area;
    const rows = Math.max(1, Math.min(layers.length, Math.floor(height / MIN_CELL)));
    const steps = scene.span[1] - scene.span[0] + 1;
    const columns = Math.max(1, Math.min(steps, Math.floor(width / (2 * MIN_CELL))));
    const cells = pool(scene, metric, layers, rows, columns);
    const isLog = metric.scale === "log";
    const range = extent(cells.flat().filter((norm) => (norm || !isLog) && !health(norm, limits)));
    paint(canvas, width, height, cells, range ?? [1, 1], limits, isLog);
    setText(low, metricText(range?.[0] ?? null, metric));
    setText(high, metricText(range?.[1] ?? null, metric));
    setText(firstStep, `step ${integer(scene.span[0])}`);
    setText(lastStep, integer(scene.span[1]));
    const counted = `${integer(layers.length)} layer${layers.length === 1 ? "" : "s"}`;
    const trouble = [...new Set(cells.flat().map((norm) => health(norm, limits)))]
      .filter(Boolean)
      .join(", ")
      .replace("broken", "NaN");
    const subject = isJudged ? title.textContent : metric.title;
    set(canvas, {
      "aria-label": `${subject} of ${counted} by step: ${trouble || (isJudged ? "none unhealthy" : "all finite")}`,
    });

    const names = scene.roots.flatMap((root) => {
      const [rows, name] = [rowsOf(root), html("span", {}, root.label)];
      name.style.top = `${(100 * (rows?.[0] ?? 0)) / layers.length}%`;
      return rows ? [name] : [];
    });
    fill(bounds, ...(names.length > 1 ? names : []));

    const guilty = scene.source?.branch;
    const from = guilty ? new Set(all.slice(all.indexOf(guilty.layer))) : null;
    const row = layers.findIndex(
      (layer) => from?.has(layer) || lineage(guilty).some((up) => up.layer === layer),
    );
    spot.hidden = !guilty || !layers.length;
    spot.style.left = `${100 * fraction(scene.source?.step ?? 0, scene.span)}%`;
    spot.style.top = `${(100 * ((row < 0 ? layers.length - 1 : row) + 0.5)) / layers.length}%`;
    plot.show(scene, () => (layers.length ? counted : isJudged ? "no gradients seen" : "not measured"));
  };

  /** Draws a frame round the rows of a branch's layers. @param {Branch | undefined} branch */
  const frame = (branch) => {
    const rows = branch ? rowsOf(branch) : null;
    band.hidden = !rows;
    if (!rows) return;
    band.style.top = `${(100 * rows[0]) / layers.length}%`;
    band.style.height = `${(100 * (rows[1] + 1 - rows[0])) / layers.length}%`;
  };
  return { element: plot.element, show, frame };
}
