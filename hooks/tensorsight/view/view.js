/** The layer view. It knows no host: data comes in through `update` or the host's `request` (see data.js). */
import { createComparison } from "./compare.js";
import { createDetail } from "./detail.js";
import { fill, html, whenChanged } from "./dom.js";
import { Feed, identity, summaryOf } from "./feed.js";
import { createFindings, placeLink } from "./findings.js";
import { createHeatMap } from "./heat.js";
import { createLossCharts } from "./loss.js";
import { createMemoryChart } from "./memory.js";
import { nearest } from "./plot.js";
import { buildScene } from "./scene.js";
import { createState } from "./state.js";
import { Table } from "./table.js";
import { createToolbar } from "./toolbar.js";
import { lineage } from "./tree.js";

/** @import { Answer, Host } from "./data.js" */
/** @import { Scene } from "./scene.js" */
/** @import { State } from "./state.js" */
/** @import { Branch } from "./tree.js" */

const HOW_TO_START = [
  ["In a terminal", "tensorsight run train.py"],
  ["From code", "import tensorsight; tensorsight.watch()"],
  ["To try it out", "tensorsight demo"],
];

/** @param {Host} host */
function createEmptyState(host) {
  const element = html("div", "ts-empty");
  const ways = [...(host.howToStart ?? []), ...HOW_TO_START].flatMap(([label, command]) => [
    html("dt", {}, label),
    html("dd", {}, html("code", {}, command)),
  ]);
  const show = whenChanged((/** @type {Answer | undefined} */ answer) => {
    if (answer === undefined) fill(element, html("p", {}, "Looking for runs…"));
    else if (answer && "error" in answer)
      fill(element, html("h2", {}, "No run can be shown"), html("p", { role: "alert" }, answer.error));
    else {
      const lead = "Start training, and its layers appear here as they run. Your code needs no change.";
      fill(element, html("h2", {}, "No run yet"), html("p", {}, lead), html("dl", {}, ...ways));
    }
  });
  return { element, show };
}

/**
 * Fills `parent`, which needs a height. Call `update` with new data, or `refresh` to have the view request it.
 * @param {HTMLElement} parent
 * @param {Host} host
 * @param {State} state That of an earlier view, which this one carries on from.
 */
export function mount(parent, host = {}, state = createState()) {
  /** @type {Scene | null} */
  let scene = null;
  let revealed = "";
  let frame = 0;
  // Updates collapse into one a frame, and cost nothing while the page is hidden.
  const changed = () => (frame ||= requestAnimationFrame(render));
  const feed = new Feed(host, state, changed);

  /** @param {number} step */
  const seek = (step) => scene?.steps.length && feed.seek(scene.steps[nearest(scene.steps, step)]);

  /** Goes to the call, or to `forward`. A layer with neither, such as a list, borrows its parent's.
   * @param {Branch} branch @param {boolean} definition */
  const goToSource = (branch, definition) => {
    const places = lineage(branch).flatMap(({ layer: { called, defined } }, depth) =>
      definition || depth ? [defined, called] : [called, defined],
    );
    const place = places.find(Boolean);
    const missing = `No source was recorded for ${branch.layer.label}.`;
    if (place && host.open) host.open(place);
    else fill(sourceBar, place ? placeLink(place, host) : missing).hidden = false;
  };

  const table = new Table(goToSource, (branch) => heat.frame(branch), state, changed);
  const toolbar = createToolbar(feed, Boolean(host.request), (text) => table.filter(text));
  const findings = createFindings(host, seek);
  const loss = createLossCharts(seek);
  const memory = createMemoryChart(seek);
  const comparison = createComparison(host, seek);
  const heat = createHeatMap(
    (step, layer) => {
      seek(step);
      const branch = layer && scene?.byId.get(layer.id);
      if (branch) table.reveal(branch, true);
    },
    state,
    changed,
  );
  const detail = createDetail(seek, () => ((state.selected = ""), changed()));
  const empty = createEmptyState(host);
  const sourceBar = html("div", { class: "ts-source", role: "status", hidden: "" });
  const body = html(
    "div",
    "ts-body",
    html("div", "ts-main", table.element, detail.element),
    html("div", "ts-charts", loss.element, memory.element, heat.element),
  );
  const root = html(
    "div",
    "tensorsight",
    toolbar.element,
    findings.element,
    comparison.element,
    body,
    sourceBar,
    empty.element,
  );

  function render() {
    frame = 0;
    const latest = summaryOf(feed.latest);
    const summary = state.held?.summary ?? latest;
    const inferred = state.inference ? summary?.inference : null;
    scene = latest && summary && buildScene(summary, inferred ?? (state.held ?? latest).sample);
    toolbar.show(scene);
    findings.element.hidden = body.hidden = !scene;
    comparison.show(latest?.comparison);
    empty.element.hidden = Boolean(scene);
    if (!latest || !scene) return empty.show(feed.latest);
    // Once a NaN has spread, later steps say nothing, so the view goes back to where it began.
    if (state.rewound !== identity(latest)) state.rewound = "";
    if (scene.source?.hasSpread && !state.rewound) {
      state.rewound = identity(latest);
      if (!state.held) seek(scene.source.step);
    }
    findings.show(latest); // a pause never hides bad news
    const wasHidden = detail.element.hidden;
    detail.show(scene, [...scene.byId.values()].find(({ key }) => key === state.selected)?.layer);
    table.show(scene);
    if (wasHidden && !detail.element.hidden) table.scrollToSelected();
    loss.show(scene);
    memory.show(scene, state.metric === "saved_bytes" || latest.crash?.requested !== undefined);
    heat.show(scene);
    const guilty = scene.source?.branch;
    if (!guilty) revealed = "";
    if (guilty && table.element.clientHeight && revealed !== identity(latest) + guilty.key) {
      revealed = identity(latest) + guilty.key;
      table.reveal(guilty, false);
    }
  }

  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    const typing = event.target === toolbar.filter;
    if (event.ctrlKey || event.metaKey || event.key !== (typing ? "ArrowDown" : "/")) return;
    event.preventDefault();
    (typing ? table.element : toolbar.filter).focus();
  };
  // A view that has its page to itself hears keys before anything in it has the focus.
  const listener = parent === document.body ? parent : root;
  listener.addEventListener("keydown", onKey);
  const resizes = new ResizeObserver(changed);
  resizes.observe(body);
  parent.append(root);
  render();

  return {
    state,
    /** @param {Answer} answer */
    update: (answer) => feed.update(answer),
    refresh: () => feed.refresh(),
    showLatest: () => feed.choose({}),
    dispose() {
      listener.removeEventListener("keydown", onKey);
      resizes.disconnect();
      cancelAnimationFrame(frame);
      root.remove();
    },
  };
}
