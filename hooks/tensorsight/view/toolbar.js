/** The run's status, the pickers, the filter, the step scrubber and the pause button. */
import { createComparePicker } from "./compare.js";
import { createPicker, html, set, setText } from "./dom.js";
import { summaryOf } from "./feed.js";
import { baseName, integer, number, toNumber } from "./format.js";
import { nearest } from "./plot.js";

/** @import { Run } from "./data.js" */
/** @import { Feed } from "./feed.js" */
/** @import { Scene } from "./scene.js" */

const MAX_ARGUMENTS = 40;
const STATUS = {
  live: "● live",
  finished: "✓ finished",
  died: "✕ died",
  interrupted: "■ interrupted",
  unfinished: "○ so far",
};

/** @param {Run} run */
function runLabel({ name, command, arguments: given = "", loss, started, nan_step: nanStep }) {
  const seconds = toNumber(started);
  const when =
    seconds &&
    new Date(1000 * seconds).toLocaleString("en-US", {
      month: "short",
      day: "numeric",
      hour: "2-digit",
      minute: "2-digit",
      second: "2-digit",
      hourCycle: "h23",
    });
  const script = baseName(/^.*?\.(py|ipynb)\b/.exec(command)?.[0] ?? "") || name;
  // The end is kept, since what varies between runs is usually added there.
  const shown = given.length > MAX_ARGUMENTS ? `…${given.slice(1 - MAX_ARGUMENTS)}` : given;
  const outcome = typeof nanStep === "number" ? "NaN" : loss != null && `loss ${number(loss)}`;
  return [`${script} ${shown}`.trim(), outcome, when].filter(Boolean).join(" · ");
}

/** @param {Feed} feed @param {boolean} canAsk @param {(text: string) => void} onFilter */
export function createToolbar(feed, canAsk, onFilter) {
  /** @type {number[]} */
  let steps = [];
  const status = html("span", { class: "ts-status", role: "status" });
  const title = html("span", "ts-dim");
  const runs = createPicker("Run", (run) => feed.choose(run ? { run } : {}));
  const ranks = createPicker("Rank", (rank) =>
    feed.choose({ run: summaryOf(feed.latest)?.run.id, rank: Number(rank) }),
  );
  const compare = createComparePicker(feed, runLabel);
  const filter = html("input", {
    class: "ts-filter",
    type: "search",
    placeholder: "Filter layers  ( / )",
    "aria-label": "Filter layers",
  });
  const scrubber = html("input", { class: "ts-scrubber", type: "range", min: 0, "aria-label": "Step" });
  const step = html("span", "ts-step");
  const pause = html("button", { class: "ts-pause", type: "button" });
  const kinds = createPicker("Samples", (kind) => feed.showInference(kind === "inference"));
  const stale = html("span", "ts-dim ts-stale");
  const time = html("div", "ts-time", stale, kinds.element, scrubber, step, pause);
  const element = html(
    "div",
    "ts-toolbar",
    status,
    title,
    runs.element,
    ranks.element,
    compare.element,
    filter,
    time,
  );

  filter.value = feed.state.filter;
  filter.addEventListener("input", () => onFilter(filter.value));
  scrubber.addEventListener("input", () => feed.seek(steps[scrubber.valueAsNumber]));
  pause.addEventListener("click", () => feed.togglePause());

  /** @param {Scene | null} scene */
  const show = (scene) => {
    const run = summaryOf(feed.latest)?.run;
    const all = feed.latest?.runs ?? [];
    const options =
      all.length > 1
        ? [["", `Latest: ${runLabel(all[0])}`], ...all.map((one) => [one.id ?? "", runLabel(one)])]
        : [];
    runs.show({ options, chosen: feed.choice.run ?? "" });
    ranks.show({
      options: (canAsk && run ? run.ranks : []).map((rank) => [`${rank}`, `rank ${rank}`]),
      chosen: `${run?.rank}`,
    });
    compare.show();
    element.hidden = !run && !options.length;
    title.hidden = !run || options.length > 0;
    status.hidden = filter.hidden = time.hidden = !run;
    if (!run || !scene) return;

    setText(set(status, { "data-status": run.status }), STATUS[run.status]);
    setText(set(title, { title: run.command }), runLabel(run));
    steps = scene.steps;
    const label = scene.step === null ? "no step yet" : `step ${integer(scene.step)}`;
    set(scrubber, { max: Math.max(steps.length - 1, 0), "aria-valuetext": label });
    scrubber.valueAsNumber = Math.max(nearest(steps, feed.state.held?.step ?? Infinity), 0);
    scrubber.disabled = steps.length < 2;
    setText(step, label);
    const choices = summaryOf(feed.latest)?.inference ? ["training", "inference"] : [];
    kinds.show({
      options: choices.map((kind) => [kind, kind]),
      chosen: feed.state.inference ? "inference" : "training",
    });
    const isStale =
      scene.step !== null && scene.step < run.steps - 1 && (scene.isLatest || feed.state.inference);
    // A live run's notice keeps its room, or the toolbar would jump with each sample.
    const hasRoom = isStale || (run.status === "live" && run.steps > 0);
    setText(stale, hasRoom ? `The last sample is older than step ${integer(run.steps - 1)}` : "");
    stale.style.visibility = isStale ? "" : "hidden";
    const live = run.status === "live";
    setText(pause, live ? (feed.state.held ? "Resume" : "Pause") : "Latest");
    pause.disabled = !live && !feed.state.held;
    pause.classList.toggle("ts-held", Boolean(feed.state.held));
  };
  return { element, filter, show };
}
