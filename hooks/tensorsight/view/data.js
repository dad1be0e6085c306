/**
 * The types of what the view is given (built by trace/summary.py) and of what its host offers.
 * Fields at their default are left out of the JSON.
 */

/** @typedef {number | string | null} Num A number; "nan", "inf" or "-inf"; or null where nothing was measured. */

/** @typedef {{file: string, line: number, label: string, code?: string, cell?: string, changed?: boolean}} Place */

/** @typedef {{shape: (number | null)[], dtype: string, device: string, min?: Num, max?: Num}} Tensor */

/**
 * @typedef {object} Layer
 * @property {number} id
 * @property {string} name
 * @property {string} label By way of its model's variable.
 * @property {string} cls
 * @property {number | null} parent
 * @property {number} parameters
 * @property {Place | null} called
 * @property {Place | null} defined
 */

/**
 * @typedef {object} LayerSample
 * @property {number} layer
 * @property {Tensor[]} [inputs]
 * @property {Tensor[]} [outputs]
 * @property {number} [calls]
 * @property {string} [forward] "nan" or "inf"
 * @property {string} [backward]
 * @property {Record<string, Num>} [metrics] The two gradient norms are properties instead.
 * @property {Histogram} [histogram]
 */

/** @typedef {{low: Num, high: Num, counts?: number[], exact?: boolean}} Histogram */

/** @typedef {[Num, Num, string]} PackedHistogram Its ends, and each bin's height as a digit in base 36. */

/**
 * See trace/metrics.py.
 * @typedef {object} Metric
 * @property {string} name
 * @property {string} title
 * @property {string} of
 * @property {string} fallback
 * @property {boolean} has_column
 * @property {"log" | "linear" | "share" | "bytes"} scale
 */

/**
 * Every model's latest values as of a step.
 * @typedef {object} Sample
 * @property {string} key
 * @property {number} step
 * @property {LayerSample[]} layers
 * @property {number[]} models Their roots; empty if the trace does not tell.
 * @property {Record<number, string>} notes For a model whose values are from another step, or from inference.
 */

/**
 * @typedef {object} Curve
 * @property {string} label
 * @property {string} family The label without its `instance`.
 * @property {number} instance
 * @property {boolean} validation
 * @property {boolean} [compared] It is of the second run of a comparison.
 * @property {number[]} steps
 * @property {Num[]} loss
 * @property {(number | null)[]} update
 * @property {Num[]} lr
 */

/**
 * The first NaN, or the error that ended a run.
 * @typedef {object} Failure
 * @property {string} headline
 * @property {[string, string][]} details
 * @property {number} step
 * @property {Place | null} place
 * @property {Place[]} [mentions] The places that the details name, in their order.
 * @property {string} [module]
 * @property {number} [layer]
 * @property {number} [rank]
 * @property {number} [requested] The bytes that could not be allocated.
 */

/** @typedef {{device: string, steps: number[], used: number[], peak: (number | null)[]}} MemoryCurve In bytes. */

/**
 * With a second run, B. See diff/summary.py.
 * @typedef {object} Comparison
 * @property {string} headline
 * @property {[string, string][]} details
 * @property {number | null} step Where the runs part, if they do.
 * @property {Place | null} place
 * @property {Curve[]} curves Those of B.
 */

/**
 * @typedef {{code: string, step: number, message: string, evidence?: Record<string, string>, fix?: string,
 *   place: Place | null}} Finding
 */

/**
 * @typedef {object} Run
 * @property {string} [id] Given by hosts that have several runs.
 * @property {string} name
 * @property {"live" | "finished" | "died" | "interrupted" | "unfinished"} status The last was live when its output was made.
 * @property {number} steps
 * @property {Num} started
 * @property {string} command
 * @property {string} [arguments] Those after the script.
 * @property {Num} [loss] The last.
 * @property {number[]} ranks
 * @property {number | null} nan_step
 */

/**
 * One sampled step. Its lists are in the order of `layers`.
 * @typedef {object} Column
 * @property {string} key
 * @property {number} step
 * @property {number[]} layers
 * @property {Num[]} norms
 * @property {Record<string, Num[]>} metrics
 * @property {(PackedHistogram | null)[]} histograms
 */

/**
 * @typedef {object} Summary
 * @property {Run & {rank: number, damaged: number}} run
 * @property {Run[]} [runs]
 * @property {{key: string, layers: Layer[]}} model
 * @property {Sample | null} sample
 * @property {Sample | null} inference
 * @property {Sample[]} frames
 * @property {number[]} steps
 * @property {Curve[]} curves
 * @property {MemoryCurve | null} [memory]
 * @property {Comparison} [comparison]
 * @property {Metric[]} metrics The first is the gradient norm.
 * @property {Column[]} history
 * @property {{low: Num, high: Num}} limits
 * @property {Failure | null} nan
 * @property {Failure[]} later_nans
 * @property {Failure | null} crash
 * @property {Finding[]} findings
 */

/** @typedef {Summary | {error: string, runs?: Run[]} | null} Answer Null when there is no run. */

/**
 * What is left out means the latest or the default. A part whose key is `known` is answered by its key alone.
 * @typedef {{run?: string, rank?: number, step?: number, against?: {run: string, rank?: number}, known?: string[]}} Query
 */

/**
 * @typedef {object} Host
 * @property {(query: Query) => Promise<Answer>} [request] Without it the view has only what `update` gives it.
 * @property {(place: Place) => void} [open] Shows the source. Without it the view shows the line itself.
 * @property {(place: Place) => string | null} [link] An address for a place, where there is no `open`.
 * @property {[string, string][]} [howToStart] Labelled commands that the empty state lists first.
 */

export {};
