/** What the user has chosen. A host that replaces its view hands the same state to the new one. */

/** @import { Sample, Summary } from "./data.js" */

/** @typedef {ReturnType<typeof createState>} State */

export const createState = () => ({
  filter: "",
  /** The key of a branch. */
  selected: "",
  /** @type {Map<string, boolean>} What the user opened or closed, by key. */
  toggled: new Map(),
  /** The name of the one in the heat map. */
  metric: "",
  /** Whether the latest inference is on show, in place of training. */
  inference: false,
  /** What a pause holds on to. */
  held: /** @type {{summary: Summary, sample: Sample | null, step: number | null} | null} */ (null),
  /** The run and rank that was last taken back to its first NaN, unless another has been shown since. */
  rewound: "",
});
