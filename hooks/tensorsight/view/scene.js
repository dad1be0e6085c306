/** A summary, indexed for drawing. */
import { toNumber } from "./format.js";
import { extent } from "./plot.js";
import { buildTree } from "./tree.js";

/** @import { Column, Layer, LayerSample, Num, Sample, Summary } from "./data.js" */

/** @typedef {ReturnType<typeof buildScene>} Scene */
/** @typedef {Scene["metrics"][number]} Series */

const NO_LIMITS = { low: -Infinity, high: Infinity };

/** @type {WeakMap<Num[], Map<number, number | null>>} An update brings one new column and many old ones. */
const indexed = new WeakMap();

/** An output with an Inf may be only a mask. @param {LayerSample} sample */
const isSpoiled = ({ forward, backward }) => forward === "nan" || Boolean(backward);

/** @param {number[]} layers @param {Num[]} values */
function byLayer(layers, values = []) {
  if (!indexed.has(values)) indexed.set(values, new Map(layers.map((id, at) => [id, toNumber(values[at])])));
  return indexed.get(values) ?? new Map();
}

/** @param {Column} column */
const histogramsOf = ({ layers, histograms }) => ({
  get: (/** @type {number} */ layer) => histograms[layers.indexOf(layer)] ?? undefined,
});

/**
 * Without the models that are not in the table, nor the layers that another of the same name has replaced.
 * @param {Layer[]} layers Each stands after its parent.
 * @param {number[]} models
 * @param {Set<number>} called
 */
function layersAt(layers, models, called) {
  if (!models.length) return layers;
  /** @param {Layer} layer */
  const place = ({ parent, name }) => `${parent}/${name}`;
  const taken = new Set(layers.filter(({ id }) => called.has(id)).map(place));
  const kept = new Set(models);
  for (const layer of layers) {
    if (kept.has(layer.parent ?? NaN) && (called.has(layer.id) || !taken.has(place(layer))))
      kept.add(layer.id);
  }
  return layers.filter(({ id }) => kept.has(id));
}

/**
 * @param {Summary} summary
 * @param {Sample | null} sample The one to show, which need not be the summary's own.
 */
export function buildScene(summary, sample) {
  const { run, model, steps, frames, curves, metrics, history, limits, sample: latest } = summary;
  const nans = summary.nan ? [summary.nan, ...summary.later_nans] : [];
  const nan = nans.findLast(({ step }) => step <= (sample?.step ?? 0)) ?? summary.nan;
  const called = (sample?.layers ?? []).map(({ layer }) => layer);
  const layers = layersAt(model.layers, sample?.models ?? [], new Set(called));
  const bornHere = nan && (nan.rank ?? 0) === run.rank;
  const guilty = bornHere
    ? layers.find(({ id, name }) => (nan.layer === undefined ? name === nan.module : id === nan.layer))
    : undefined;
  const { roots, byId } = buildTree(layers, called, guilty);
  const sampled = history.map(({ step }) => step);
  const reachable = frames.length ? frames.map(({ step }) => step) : steps;
  const compared = summary.comparison?.curves ?? [];
  const ends = [...curves, ...compared].flatMap(({ steps }) => [steps[0], steps[steps.length - 1]]);
  return {
    roots,
    byId,
    step: sample?.step ?? null,
    isLatest: !sample || !latest || sample.step >= latest.step,
    sample: new Map(sample?.layers.map((layer) => [layer.layer, layer])),
    notes: sample?.notes ?? {},
    /** The steps that the scrubber can reach. */
    steps: [...new Set([...reachable, ...(latest ? [latest.step] : [])])].sort((a, b) => a - b),
    span:
      extent([...ends, ...sampled, ...nans.map(({ step }) => step)]) ??
      /** @type {[number, number]} */ ([0, 0]),
    /** This run's. The span goes on if the one that it is compared with is longer. */
    lastStep: Math.max(...[sampled, ...curves.map(({ steps }) => steps)].map((steps) => steps.at(-1) ?? 0)),
    curves,
    compared,
    memory: summary.memory ?? null,
    sampled,
    /** Each with its values in the `sampled` steps. Only the first, the gradient norm, is judged by limits. */
    metrics: metrics.map((metric, at) => ({
      ...metric,
      isJudged: !at,
      columns: history.map((column) =>
        byLayer(column.layers, at ? column.metrics[metric.name] : column.norms),
      ),
      limits: at ? NO_LIMITS : { low: toNumber(limits.low) ?? 0, high: toNumber(limits.high) ?? Infinity },
    })),
    histograms: history.map(histogramsOf),
    source: nan && {
      step: nan.step,
      badge: nan === summary.nan ? "first NaN" : "another NaN",
      branch: guilty && byId.get(guilty.id),
      hasSpread: Boolean(latest && latest.step > nan.step && latest.layers.some(isSpoiled)),
    },
  };
}
