/** A summary, indexed for drawing. */
import { toNumber } from "./format.js";
import { extent } from "./plot.js";
import { buildTree } from "./tree.js";

/** @import { LayerSample, Num, Sample, Summary } from "./data.js" */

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

/**
 * @param {Summary} summary
 * @param {Sample | null} sample The one to show, which need not be the summary's own.
 */
export function buildScene(
  { run, model, steps, frames, curve, metrics, history, limits, nan, sample: latest },
  sample,
) {
  const { layers } = model;
  const called = sample?.layers ?? [];
  const bornHere = nan && (nan.rank ?? 0) === run.rank;
  const guilty = bornHere ? layers.find(({ name }) => name === nan.module) : undefined;
  const { roots, byId } = buildTree(
    layers,
    called.map(({ layer }) => layer),
    guilty,
  );
  const sampled = history.map(({ step }) => step);
  const reachable = frames.length ? frames.map(({ step }) => step) : steps;
  return {
    roots,
    byId,
    step: sample?.step ?? null,
    sample: new Map(called.map((layer) => [layer.layer, layer])),
    /** The steps that the scrubber can reach. */
    steps: [...new Set([...reachable, ...(latest ? [latest.step] : [])])].sort((a, b) => a - b),
    span: extent([...curve.steps, ...sampled, nan?.step ?? null]) ?? /** @type {[number, number]} */ ([0, 0]),
    loss: { steps: curve.steps, values: curve.loss.map(toNumber) },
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
    source: nan && {
      step: nan.step,
      branch: guilty && byId.get(guilty.id),
      hasSpread: Boolean(latest && latest.step > nan.step && latest.layers?.some(isSpoiled)),
    },
  };
}
