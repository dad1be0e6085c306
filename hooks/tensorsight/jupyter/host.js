/** Puts the layer view into a notebook's output. It is appended to the view's script, which declares `mount`. */

/** @import { Place, Summary } from "../view/data.js" */
/** @import { State } from "../view/state.js" */
/** @typedef {typeof import("../view/view.js").mount} Mount */

/**
 * What outlasts a run's output, which is replaced now and then: the user's choices, and the widget's latest data.
 * @typedef {{state?: State, live?: Summary}} Memory
 */

const MAX_RUNS = 8;
const NEWS = "tensorsight-news";

/** Each output has its own copy of this script, so the page keeps it. @param {string} run */
function memoryOf(run) {
  const page = /** @type {{tensorsightRuns?: Map<string, Memory>}} */ (globalThis);
  const runs = (page.tensorsightRuns ??= new Map());
  const memory = runs.get(run) ?? {};
  runs.delete(run);
  if (runs.set(run, memory).size > MAX_RUNS) runs.delete([...runs.keys()][0]);
  return /** @type {Memory} */ (memory);
}

/** markup.py makes the same addresses. @param {Place} place */
function cellAddress({ cell, line }) {
  if (!cell) return null;
  return cell.startsWith("vscode-notebook-cell:")
    ? `${cell}?line=${line - 1}`
    : `#cell-id=${encodeURIComponent(cell)}`;
}

/** @param {Mount} mount @param {HTMLElement} parent @param {string} css @param {Summary} summary */
function mountInOutput(mount, parent, css, summary) {
  const [run, style, box] = [
    summary.run.name,
    document.createElement("style"),
    document.createElement("div"),
  ];
  style.textContent = css;
  box.style.cssText = "height: 380px; min-height: 160px; resize: vertical; overflow: hidden";
  box.className = NEWS;
  parent.append(style, box);
  // JupyterLab's shortcuts, such as `d d`, act on whatever has the focus, unless that very element opts out.
  // Those with Ctrl or Cmd, such as saving, are left to it.
  for (const kind of ["focusin", "keydown", "keyup"]) {
    box.addEventListener(kind, (event) => {
      const isCommand = event instanceof KeyboardEvent && (event.ctrlKey || event.metaKey);
      /** @type {Element} */ (event.target).toggleAttribute("data-lm-suppress-shortcuts", !isCommand);
    });
  }
  // It also sends the links that it finds in an output to a new tab.
  box.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLAnchorElement) target.target = "_self";
  });
  const memory = memoryOf(run);
  const view = mount(box, { link: cellAddress }, memory.state && { ...memory.state });
  memory.state = view.state;
  view.update(summary.run.status === "unfinished" ? (memory.live ?? summary) : summary);
  box.addEventListener(NEWS, (event) => {
    const news = /** @type {CustomEvent<Summary>} */ (event).detail;
    if (news.run.name === run) view.update(news);
  });
  return view;
}

/**
 * The widget hands its data to every view of its run, whether or not it is displayed itself.
 * It never asks the kernel for anything, since a busy kernel would not answer.
 * @param {Mount} mount
 * @param {string} css
 */
export function widget(mount, css) {
  /** @typedef {{get(name: string): string, on(event: string, callback: () => void): void}} Model */
  return {
    /** @param {{model: Model}} context */
    initialize({ model }) {
      /** @type {Memory} */
      let memory = {};
      const announce = () => {
        const summary = JSON.parse(model.get("summary"));
        (memory = memoryOf(summary.run.name)).live = summary;
        for (const box of document.getElementsByClassName(NEWS))
          box.dispatchEvent(new CustomEvent(NEWS, { detail: summary }));
      };
      model.on("change:summary", announce);
      announce();
      return () => delete memory.live;
    },
    /** @param {{model: Model, el: HTMLElement}} context */
    render: ({ model, el }) => mountInOutput(mount, el, css, JSON.parse(model.get("summary"))).dispose,
  };
}

/**
 * Puts the view in the place of a saved output's table, in each window onto that output.
 * @param {Mount} mount
 * @param {string} css
 * @param {string} name The table's class.
 * @param {Summary} summary
 */
export function revive(mount, css, name, summary) {
  // Only the widget can tell that a run is still going.
  if (summary.run.status === "live") summary.run.status = "unfinished";
  for (const table of [...document.getElementsByClassName(name)]) {
    const parent = document.createElement("div");
    table.replaceWith(parent);
    mountInOutput(mount, parent, css, summary);
  }
}
