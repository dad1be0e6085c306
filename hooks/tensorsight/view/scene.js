/** A summary, indexed for drawing. */
import { toNumber } from "./format.js";
import { extent } from "./plot.js";
import { buildTree } from "./tree.js";

/** @import { Sample, Summary } from "./data.js" */

/** @typedef {ReturnType<typeof buildScene>} Scene */

/** @type {Record<string, number>} A layer that was not finite counts so, even if it has no norm. */
const BROKEN_STATES = { N: NaN, n: NaN, I: Infinity, i: Infinity };

/**
 * @param {Summary} summary
 * @param {Sample | null} sample The one to show, which need not be the summary's own.
 */
export function buildScene({ run, layers, steps, frames, curve, history, nan, sample: latest }, sample) {
  const called = sample?.layers ?? [];
  const bornHere = nan && (nan.rank ?? 0) === run.rank;
  const guilty = bornHere ? layers.find(({ name }) => name === nan.module) : undefined;
  const { roots, byId } = buildTree(
    layers,
    called.map(({ layer }) => layer),
    guilty,
  );
  const norms = new Map(
    history.rows.map(({ layer, norms, states }) => [
      layer,
      norms.map((norm, at) => BROKEN_STATES[states[at]] ?? toNumber(norm)),
    ]),
  );

  const reachable = frames.length ? frames.map(({ step }) => step) : steps;
  return {
    roots,
    byId,
    step: sample?.step ?? null,
    sample: new Map(called.map((layer) => [layer.layer, layer])),
    /** The steps that the scrubber can reach. */
    steps: [...new Set([...reachable, ...(latest ? [latest.step] : [])])].sort((a, b) => a - b),
    span:
      extent([...curve.steps, ...history.steps, nan?.step ?? null]) ??
      /** @type {[number, number]} */ ([0, 0]),
    loss: { steps: curve.steps, values: curve.loss.map(toNumber) },
    history: { steps: history.steps, norms },
    source: nan && { step: nan.step, branch: guilty && byId.get(guilty.id) },
  };
}
