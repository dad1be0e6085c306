/**
 * Decides what is on show: the run, the rank and the step, live or paused. Knows nothing of the page.
 *
 * At most one request is in flight, and those that pile up behind it collapse into one, so a fast run or a
 * dragged scrubber cannot build a backlog.
 */

/** @import { Answer, Host, Query, Summary } from "./data.js" */
/** @import { State } from "./state.js" */

/** @param {Answer | undefined} answer */
export const summaryOf = (answer) => (answer && "run" in answer ? answer : null);

/** @param {Summary} summary */
export const identity = ({ run }) => `${run.id ?? run.name}/${run.rank}`;

export class Feed {
  /** @type {Answer | undefined} The newest answer; undefined until there is one. */
  latest;
  /** @type {Query} */
  choice = {};
  /** @type {Map<string, () => Promise<void>>} */
  #waiting = new Map();
  #busy = false;
  #host;
  #changed;

  /** @param {Host} host @param {State} state @param {() => void} changed */
  constructor(host, state, changed) {
    this.state = state;
    this.#host = host;
    this.#changed = changed;
  }

  /** A pause ends when another run or rank takes the stage. @param {Answer} answer */
  update(answer) {
    const summary = summaryOf(answer);
    if (this.state.held && (!summary || identity(summary) !== identity(this.state.held.summary)))
      this.state.held = null;
    // The step stays, but once the run is over nothing is gained by hiding the rest of it.
    if (this.state.held && summary && !["live", "unfinished"].includes(summary.run.status))
      this.state.held.summary = summary;
    this.latest = answer;
    this.#changed();
  }

  refresh() {
    this.#enqueue("latest", async () => {
      const choice = this.choice;
      const answer = await this.#ask(choice);
      if (choice === this.choice) this.update(answer);
    });
  }

  /** @param {Query} choice */
  choose(choice) {
    this.choice = choice;
    this.refresh();
  }

  /** @param {boolean} inference */
  showInference(inference) {
    this.state.inference = inference;
    this.state.held = null;
    this.#changed();
  }

  togglePause() {
    this.state.held = this.state.held ? null : this.#hold();
    this.#changed();
  }

  /** Pauses on a step. @param {number} step */
  seek(step) {
    const held = (this.state.held ??= this.#hold());
    if (!held) return;
    const { frames, sample, run } = held.summary;
    held.step = step;
    this.state.inference = false;
    const pushed = [sample, ...frames].find((frame) => frame?.step === step);
    if (pushed) held.sample = pushed;
    else {
      this.#enqueue("step", async () => {
        const answer = summaryOf(await this.#ask({ run: run.id, rank: run.rank, step }));
        // An answer that the scrubber has left behind still shows, unless nothing follows to correct it.
        if (answer && (held.step === step || this.#waiting.has("step"))) held.sample = answer.sample;
        this.#changed();
      });
    }
    this.#changed();
  }

  #hold() {
    const summary = summaryOf(this.latest);
    return summary && { summary, sample: summary.sample, step: summary.sample?.step ?? null };
  }

  /** Asks only for the parts that are new. @param {Query} query @returns {Promise<Answer>} */
  async #ask(query) {
    const last = summaryOf(this.latest);
    const parts = last ? [last.model, last.sample, last.inference, ...last.history] : [];
    const known = new Map(parts.flatMap((part) => (part ? [[part.key, part]] : [])));
    /** @template {{key: string} | null} T @param {T} part @returns {T} */
    const whole = (part) => /** @type {T} */ (known.get(part?.key ?? "") ?? part);
    try {
      const answer = (await this.#host.request?.({ ...query, known: [...known.keys()] })) ?? null;
      const summary = summaryOf(answer);
      if (!summary) return answer;
      const { model, sample, inference, history } = summary;
      const tables = { sample: whole(sample), inference: whole(inference) };
      return { ...summary, ...tables, model: whole(model), history: history.map(whole) };
    } catch (error) {
      return { error: error instanceof Error ? error.message : String(error) };
    }
  }

  /** @param {string} kind @param {() => Promise<void>} task */
  async #enqueue(kind, task) {
    if (!this.#host.request) return;
    this.#waiting.set(kind, task);
    if (this.#busy) return;
    this.#busy = true;
    try {
      for (const [next, run] of this.#waiting) {
        this.#waiting.delete(next);
        await run();
      }
    } finally {
      this.#busy = false;
    }
  }
}
