/** The cells of one table row. A fold shows the worst of the layers that it hides. */
import { html, set, setText } from "./dom.js";
import { count, integer, number, shape, toNumber } from "./format.js";
import { createBars } from "./histogram.js";
import { isEstimate, measured, metricText, seriesPaths, valueOf } from "./metrics.js";
import { health, SIGNS, worst } from "./norms.js";
import { createLine, extent, linePaths } from "./plot.js";
import { inOrder, members } from "./tree.js";

/** @import { Layer, LayerSample, Metric, Tensor } from "./data.js" */
/** @import { Scene, Series } from "./scene.js" */
/** @import { Row } from "./tree.js" */

const COLUMNS = {
  layer: "Layer",
  input: "Input",
  output: "Output",
  dtype: "dtype",
  device: "Device",
  parameters: "Params",
  range: "Output range",
};
const INDENT = 12;

/** The style and the title of each column. @param {Metric[]} metrics */
export const columnsOf = (metrics) => [
  ...Object.entries(COLUMNS),
  ...metrics.map(({ title }) => ["metric", title]),
];

/** @param {(string | undefined)[]} texts */
const distinct = (texts) => [...new Set(texts.filter(Boolean))].join(" | ");

/**
 * The first tensor's shape and how many follow; the tooltip has them all.
 * @param {(Tensor[] | undefined)[]} calls
 */
function describeShapes(calls) {
  const lists = calls.map((tensors = []) => tensors.map((tensor) => shape(tensor.shape)));
  return {
    text: distinct(lists.map(([first, ...rest]) => (rest.length ? `${first} +${rest.length}` : first))),
    title: distinct(lists.map((list) => list.join(" "))),
  };
}

/** @param {LayerSample[]} samples */
function describeRange(samples) {
  const state = ["nan", "inf"].find((bad) => samples.some(({ forward }) => forward === bad));
  if (state) return { text: SIGNS.broken + number(state), health: "broken" };
  const tensors = samples.flatMap(({ outputs = [] }) => outputs.slice(0, 1));
  const ends = tensors
    .flatMap(({ min, max }) => [toNumber(min), toNumber(max)])
    .filter((end) => end !== null);
  const text = ends.length ? `${number(Math.min(...ends))} … ${number(Math.max(...ends))}` : "";
  return { text, health: "" };
}

/** @param {LayerSample[]} samples @param {Series} metric */
function describeMetric(samples, metric) {
  const values = samples.map((sample) => valueOf(sample, metric));
  const value = worst(values, metric.limits);
  const kind = health(value, metric.limits);
  const names = samples.length === 1 && metric.fallback ? [metric.name, metric.fallback] : [];
  const [own, output] = names.map((name) => number(measured(samples[0], name)));
  const parts = [own && `Of the parameters: ${own}`, output && `Of the output: ${output}`];
  const estimated = value !== null && samples.some((sample) => isEstimate(metric, sample));
  const notes = [kind.replace("broken", "not finite"), estimated && "estimated from a subsample", ...parts];
  const title = notes.filter(Boolean).join("\n");
  return { text: SIGNS[kind] + metricText(value, metric, estimated), health: kind, title };
}

/** @param {Layer[]} layers @param {Scene} scene @param {Series} metric */
function sparkline(layers, scene, metric) {
  const [{ sampled, span }, { columns, limits, isJudged }] = [scene, metric];
  const values = columns.map((column) =>
    worst(
      layers.map(({ id }) => column.get(id) ?? null),
      limits,
    ),
  );
  if (!isJudged) return seriesPaths(values, scene, metric).paths;
  const logs = values.map((norm) => (norm === null ? null : Math.log10(Math.max(norm, 1e-30))));
  const [low, high] = extent(logs) ?? [0, 0];
  const margin = Math.max(0, 0.5 - (high - low)) / 2; // noise should look like noise, not fill the height
  return linePaths(sampled, logs, span, [low - margin, high + margin]);
}

/** @param {Metric[]} metrics Those that have a column. */
export function createRow(metrics) {
  const cells = Object.fromEntries(
    Object.keys(COLUMNS).map((name) => [name, html("div", { class: `ts-${name}`, role: "gridcell" })]),
  );
  const [name, cls, badge, note] = ["ts-name", "ts-class", "ts-badge", "ts-note"].map((style) =>
    html("span", style),
  );
  cells.layer.append(html("span", { class: "ts-twisty", "aria-hidden": "true" }), name, badge, cls, note);
  const [ends, bars] = [html("span"), createBars()];
  cells.range.append(ends, bars.element);
  const element = html("div", { class: "ts-row", role: "row" }, ...Object.values(cells));
  const metricCells = metrics.map(() => ({ value: html("span", "ts-norm"), spark: createLine("ts-spark") }));
  for (const { value, spark } of metricCells)
    element.append(html("div", { class: "ts-metric", role: "gridcell" }, value, spark.element));

  /** @type {Row | undefined} Rows are made anew when anything changes, so scrolling alone redraws none. */
  let shown;

  /** @param {Row} row @param {Scene} scene @param {Series[]} series The same metrics, as of now. */
  const show = (row, scene, series) => {
    if (row === shown) return;
    const { branch, depth, open } = (shown = row);
    const layers = members(branch);
    const samples = layers.flatMap(({ id }) => scene.sample.get(id) ?? []);
    const isSource = branch === scene.source?.branch;
    set(element, { "aria-level": depth + 1, "data-source": String(isSource), "data-layer": branch.key });
    if (branch.children.length) set(element, { "aria-expanded": String(open) });
    else element.removeAttribute("aria-expanded");

    cells.layer.style.paddingLeft = `${depth * INDENT}px`;
    cells.layer.title = branch.fold
      ? `${layers.length} more like the one above`
      : `${branch.layer.label} (${branch.layer.cls})`;
    setText(name, branch.label);
    setText(cls, branch.label === branch.layer.cls ? "" : branch.layer.cls);
    const calls = samples[0]?.calls ?? 1;
    const repeats = branch.fold ? `×${layers.length}` : calls > 1 ? `${calls} calls` : "";
    setText(badge, isSource ? (scene.source?.badge ?? "") : repeats);
    setText(note, scene.notes[branch.layer.id] ?? "");

    const outputs = samples.flatMap((sample) => sample.outputs ?? []);
    /** @type {Record<string, {text: string, title?: string}>} */
    const texts = {
      input: describeShapes(samples.map((sample) => sample.inputs)),
      output: describeShapes(samples.map((sample) => sample.outputs)),
      dtype: { text: distinct(outputs.map(({ dtype }) => dtype)) },
      device: { text: distinct(outputs.map(({ device }) => device)) },
    };
    for (const [column, { text, title = text }] of Object.entries(texts))
      setText(set(cells[column], { title }), text);
    const parameters = layers.reduce((sum, layer) => sum + layer.parameters, 0);
    setText(set(cells.parameters, { title: `${integer(parameters)} parameters` }), count(parameters));

    const range = describeRange(samples);
    set(cells.range, { "data-health": range.health });
    setText(ends, range.text);
    bars.draw(samples.length === 1 ? samples[0].histogram : undefined);
    // Trouble in a layer that is out of sight shows on the row that hides it.
    const hidden = open ? [] : inOrder(branch.children).flatMap(({ id }) => scene.sample.get(id) ?? []);
    for (const [at, metric] of series.entries()) {
      const troubled = hidden.filter((sample) => health(valueOf(sample, metric), metric.limits));
      const { text, health: kind, title } = describeMetric([...samples, ...troubled], metric);
      setText(set(metricCells[at].value, { "data-health": kind, title }), text);
      metricCells[at].spark.draw(sparkline(layers, scene, metric));
    }
  };
  return { element, show };
}
