/** The cells of one table row. A fold shows the worst of the layers that it hides. */
import { html, set, setText, svg } from "./dom.js";
import { count, integer, number, shape, toNumber } from "./format.js";
import { health, SIGNS, worst } from "./norms.js";
import { extent, linePaths, UNIT_BOX } from "./plot.js";
import { inOrder, members } from "./tree.js";

/** @import { Layer, LayerSample, Tensor } from "./data.js" */
/** @import { Scene } from "./scene.js" */
/** @import { Row } from "./tree.js" */

const COLUMNS = {
  layer: "Layer",
  input: "Input",
  output: "Output",
  dtype: "dtype",
  device: "Device",
  parameters: "Params",
  range: "Output range",
  gradient: "Gradient norm",
};
const INDENT = 12;

export function headRow() {
  const cells = Object.entries(COLUMNS).map(([name, title]) =>
    html("div", { class: `ts-${name}`, role: "columnheader" }, title),
  );
  return html("div", { class: "ts-row ts-head", role: "row", "aria-rowindex": 1 }, ...cells);
}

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
  return {
    text: ends.length ? `${number(Math.min(...ends))} … ${number(Math.max(...ends))}` : "",
    health: "",
  };
}

/** Of the parameters, or of the output for a layer that has none. @param {LayerSample} sample */
const gradientNorm = ({ backward, grad_norm: own, output_grad_norm: output }) =>
  toNumber(backward ?? own ?? output);

/** @param {LayerSample[]} samples @param {Scene} scene */
function describeGradient(samples, { limits }) {
  const norm = worst(samples.map(gradientNorm), limits);
  const kind = health(norm, limits);
  const parts = samples
    .slice(0, 1)
    .flatMap(({ grad_norm: own, output_grad_norm: output }) => [
      own != null && `Of the parameters: ${number(own)}`,
      output != null && `Of the output: ${number(output)}`,
    ]);
  const title = [kind.replace("broken", "not finite"), ...(samples.length === 1 ? parts : [])];
  return {
    text: SIGNS[kind] + number(norm),
    health: kind,
    title: title.filter(Boolean).join("\n"),
  };
}

/** @param {Layer[]} layers @param {Scene} scene */
function sparkline(layers, { history, span, limits }) {
  const norms = history.columns.map((column) =>
    worst(
      layers.map(({ id }) => column.get(id) ?? null),
      limits,
    ),
  );
  const logs = norms.map((norm) => (norm === null ? null : Math.log10(Math.max(norm, 1e-30))));
  const [low, high] = extent(logs) ?? [0, 0];
  const margin = Math.max(0, 0.5 - (high - low)) / 2; // noise should look like noise, not fill the height
  return linePaths(history.steps, logs, span, [low - margin, high + margin]);
}

export function createRow() {
  const cells = Object.fromEntries(
    Object.keys(COLUMNS).map((name) => [name, html("div", { class: `ts-${name}`, role: "gridcell" })]),
  );
  const [name, cls, badge, norm] = ["ts-name", "ts-class", "ts-badge", "ts-norm"].map((style) =>
    html("span", style),
  );
  const [line, broken] = ["ts-line", "ts-line ts-broken"].map((style) => svg("path", { class: style }));
  cells.layer.append(html("span", { class: "ts-twisty", "aria-hidden": "true" }), name, badge, cls);
  cells.gradient.append(norm, svg("svg", { class: "ts-spark", ...UNIT_BOX }, line, broken));
  const element = html("div", { class: "ts-row", role: "row" }, ...Object.values(cells));

  /** @type {Row | undefined} Rows are made anew when anything changes, so scrolling alone redraws none. */
  let shown;

  /** @param {Row} row @param {Scene} scene */
  const show = (row, scene) => {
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
      : `${branch.layer.name} (${branch.layer.cls})`;
    setText(name, branch.label);
    setText(cls, branch.label === branch.layer.cls ? "" : branch.layer.cls);
    const calls = samples[0]?.calls ?? 1;
    setText(
      badge,
      isSource ? "first NaN" : branch.fold ? `×${layers.length}` : calls > 1 ? `${calls} calls` : "",
    );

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
    setText(set(cells.range, { "data-health": range.health }), range.text);
    // Trouble in a layer that is out of sight shows on the row that hides it.
    const hidden = open ? [] : inOrder(branch.children).flatMap(({ id }) => scene.sample.get(id) ?? []);
    const troubled = hidden.filter((sample) => health(gradientNorm(sample), scene.limits));
    const gradient = describeGradient([...samples, ...troubled], scene);
    setText(set(norm, { "data-health": gradient.health, title: gradient.title }), gradient.text);
    const paths = sparkline(layers, scene);
    set(line, { d: paths.line });
    set(broken, { d: paths.broken });
  };
  return { element, show };
}
