/** Puts the layer view into a notebook's output. It is appended to the view's script, which declares `mount`. */

/** @import { Place, Summary } from "../view/data.js" */
/** @typedef {typeof import("../view/view.js").mount} Mount */

/** markup.py makes the same addresses. @param {Place} place */
function cellAddress({ cell, line }) {
  if (!cell) return null;
  return cell.startsWith("vscode-notebook-cell:")
    ? `${cell}?line=${line - 1}`
    : `#cell-id=${encodeURIComponent(cell)}`;
}

/** @param {Mount} mount @param {HTMLElement} parent @param {string} css */
function mountInOutput(mount, parent, css) {
  const style = document.createElement("style");
  style.textContent = css;
  const box = document.createElement("div");
  box.style.cssText = "height: 380px; min-height: 160px; resize: vertical; overflow: hidden";
  parent.append(style, box);
  return mount(box, { link: cellAddress });
}

/**
 * The widget. It never asks the kernel for anything, since a busy kernel would not answer.
 * @param {Mount} mount
 * @param {string} css
 */
export function widget(mount, css) {
  return {
    /** @param {{model: {get(name: string): string, on(event: string, callback: () => void): void}, el: HTMLElement}} context */
    render({ model, el }) {
      const view = mountInOutput(mount, el, css);
      const show = () => model.get("summary") && view.update(JSON.parse(model.get("summary")));
      model.on("change:summary", show);
      show();
      return view.dispose;
    },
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
  for (const table of [...document.getElementsByClassName(name)]) {
    const parent = document.createElement("div");
    table.replaceWith(parent);
    mountInOutput(mount, parent, css).update(summary);
  }
}
