/** The selected layer over time: its histogram, and a chart for each metric that it has. */
import { fill, html, set, setText, whenChanged } from "./dom.js";
import { integer } from "./format.js";
import { createHistogramChart } from "./histogram.js";
import { isEstimate, measured, metricText, seriesPaths, valueOf } from "./metrics.js";
import { createLine, createPlot, nearest } from "./plot.js";

/** @import { Layer } from "./data.js" */
/** @import { Scene, Series } from "./scene.js" */

/** @param {string} name @param {(step: number) => void} pick */
function createMetricChart(name, pick) {
  /** @type {(step: number) => string} */
  let read = () => "";
  const [title, line] = [html("span"), createLine("ts-curve")];
  const [high, low] = [html("span", "ts-tick"), html("span", "ts-tick ts-low")];
  const plot = createPlot(title, [line.element, high, low], (step) => read(step), pick);
  set(plot.element, { "data-metric": name });

  /** @param {Scene} scene @param {Series} metric @param {Layer} layer */
  const show = (scene, metric, layer) => {
    const values = metric.columns.map((column) => column.get(layer.id) ?? null);
    const sample = scene.sample.get(layer.id);
    plot.element.hidden = values.every((value) => value === null);
    const { paths, range, isLog } = seriesPaths(values, scene, metric);
    line.draw(paths);
    const isOfOutput = metric.fallback && (sample ? measured(sample, name) === undefined : !layer.parameters);
    setText(title, (isOfOutput ? "Output gradient" : metric.title) + (isLog ? " (log)" : ""));
    setText(high, metricText(range?.[1] ?? null, metric));
    setText(low, metricText(range?.[0] ?? null, metric));
    low.hidden = low.textContent === high.textContent;
    /** @param {number | null} value */
    const text = (value) => metricText(value, metric, isEstimate(metric, sample));
    read = (step) => text(values[nearest(scene.sampled, step)] ?? null);
    plot.show(scene, () => text(sample ? valueOf(sample, metric) : null));
  };
  return { element: plot.element, show };
}

/** @param {(step: number) => void} pick @param {() => void} close */
export function createDetail(pick, close) {
  /** @type {ReturnType<typeof createMetricChart>[]} */
  let charts = [];
  const histogram = createHistogramChart(pick);
  const [name, about] = [html("strong"), html("span", "ts-dim")];
  const button = html("button", { class: "ts-link", type: "button" }, "close");
  button.addEventListener("click", close);
  const grid = html("div", "ts-multiples");
  const heading = html("div", "ts-detail-head", name, about, button);
  const element = html(
    "section",
    { class: "ts-detail", "aria-label": "Layer history", hidden: "" },
    heading,
    grid,
  );
  const build = whenChanged((/** @type {string[]} */ names) => {
    charts = names.map((name) => createMetricChart(name, pick));
    fill(grid, histogram.element, ...charts.map(({ element }) => element));
  });

  /** @param {Scene} scene @param {Layer | undefined} layer */
  const show = (scene, layer) => {
    element.hidden = !layer;
    if (!layer) return;
    build(scene.metrics.map(({ name }) => name));
    histogram.show(scene, layer.id);
    charts.forEach((chart, at) => chart.show(scene, scene.metrics[at], layer));
    const isEmpty = [histogram, ...charts].every(({ element }) => element.hidden);
    const words = [
      layer.cls,
      isEmpty ? "nothing was measured" : `steps ${scene.span.map(integer).join(" to ")}`,
    ];
    if (grid.textContent?.includes("≈")) words.push("≈ is estimated from a subsample");
    setText(name, layer.label);
    setText(about, words.join(" · "));
  };
  return { element, show };
}
