/** The layer view. It knows no host: data comes in through `update` or the host's `request` (see data.js). */
import { fill, html, whenChanged } from "./dom.js";
import { Feed, identity, summaryOf } from "./feed.js";
import { createFindings, placeLink } from "./findings.js";
import { createHeatMap } from "./heat.js";
import { createLossCharts } from "./loss.js";
import { nearest } from "./plot.js";
import { buildScene } from "./scene.js";
import { Table } from "./table.js";
import { createToolbar } from "./toolbar.js";
import { lineage } from "./tree.js";

/** @import { Answer, Host } from "./data.js" */
/** @import { Scene } from "./scene.js" */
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
 */
export function mount(parent, host = {}) {
  /** @type {Scene | null} */
  let scene = null;
  let revealed = "";
  let rewound = "";
  let frame = 0;
  // Updates collapse into one a frame, and cost nothing while the page is hidden.
  const feed = new Feed(host, () => (frame ||= requestAnimationFrame(render)));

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

  const table = new Table(goToSource, (branch) => heat.frame(branch));
  const toolbar = createToolbar(feed, Boolean(host.request), (text) => table.filter(text));
  const findings = createFindings(host, seek);
  const loss = createLossCharts(seek);
  const heat = createHeatMap((step, layer) => {
    seek(step);
    const branch = layer && scene?.byId.get(layer.id);
    if (branch) table.reveal(branch, true);
  });
  const empty = createEmptyState(host);
  const sourceBar = html("div", { class: "ts-source", role: "status", hidden: "" });
  const body = html("div", "ts-body", table.element, html("div", "ts-charts", loss.element, heat.element));
  const root = html(
    "div",
    { class: "tensorsight", "data-lm-suppress-shortcuts": "true" },
    toolbar.element,
    findings.element,
    body,
    sourceBar,
    empty.element,
  );

  function render() {
    frame = 0;
    const latest = summaryOf(feed.latest);
    const summary = feed.held?.summary ?? latest;
    const inferred = feed.inference ? summary?.inference : null;
    scene = latest && summary && buildScene(summary, inferred ?? (feed.held ?? latest).sample);
    toolbar.show(scene);
    findings.element.hidden = body.hidden = !scene;
    empty.element.hidden = Boolean(scene);
    if (!latest || !scene) return empty.show(feed.latest);
    // Once a NaN has spread, later steps say nothing, so the view goes back to where it began.
    if (scene.source?.hasSpread && rewound !== identity(latest)) {
      rewound = identity(latest);
      if (!feed.held) seek(scene.source.step);
    }
    findings.show(latest); // a pause never hides bad news
    table.show(scene);
    loss.show(scene);
    heat.show(scene);
    const guilty = scene.source?.branch;
    if (guilty && table.element.clientHeight && revealed !== identity(latest) + guilty.key) {
      revealed = identity(latest) + guilty.key;
      table.reveal(guilty, false);
    }
  }

  root.addEventListener("keydown", (event) => {
    const typing = event.target === toolbar.filter;
    if (event.ctrlKey || event.metaKey || event.key !== (typing ? "ArrowDown" : "/")) return;
    event.preventDefault();
    (typing ? table.element : toolbar.filter).focus();
  });
  const resizes = new ResizeObserver(() => (frame ||= requestAnimationFrame(render)));
  resizes.observe(body);
  parent.append(root);
  render();

  return {
    /** @param {Answer} answer */
    update: (answer) => feed.update(answer),
    refresh: () => feed.refresh(),
    showLatest: () => feed.choose({}),
    dispose() {
      resizes.disconnect();
      cancelAnimationFrame(frame);
      root.remove();
    },
  };
}
