/** A summary, indexed for drawing. */
import { toNumber } from "./format.js";
import { extent } from "./plot.js";
import { buildTree } from "./tree.js";

/** @import { Column, LayerSample, Sample, Summary } from "./data.js" */

/** @typedef {ReturnType<typeof buildScene>} Scene */

/** @type {WeakMap<Column, Map<number, number | null>>} An update brings one new column and many old ones. */
const indexed = new WeakMap();

/** An output with an Inf may be only a mask. @param {LayerSample} sample */
const isSpoiled = ({ forward, backward }) => forward === "nan" || Boolean(backward);

/** @param {Column} column */
function normsByLayer(column) {
  const norms =
    indexed.get(column) ?? new Map(column.layers.map((id, at) => [id, toNumber(column.norms[at])]));
  indexed.set(column, norms);
  return norms;
}

/**
 * @param {Summary} summary
 * @param {Sample | null} sample The one to show, which need not be the summary's own.
 */
export function buildScene(
  { run, model, steps, frames, curve, history, limits, nan, sample: latest },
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
    history: { steps: sampled, columns: history.map(normsByLayer) },
    limits: { low: toNumber(limits.low) ?? 0, high: toNumber(limits.high) ?? Infinity },
    source: nan && {
      step: nan.step,
      branch: guilty && byId.get(guilty.id),
      hasSpread: Boolean(latest && latest.step > nan.step && latest.layers?.some(isSpoiled)),
    },
  };
}
