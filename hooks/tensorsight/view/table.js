/**
 * The tree as a table that scrolls, folds and works by keyboard.
 *
 * Only the rows in sight exist, so the cost of an update does not grow with the model. They are reused rather
 * than rebuilt, or a live update between press and release would swallow a click.
 */
import { fill, html, set, whenChanged } from "./dom.js";
import { columnsOf, createRow } from "./row.js";
import { lineage, startsOpen, visibleRows } from "./tree.js";

/** @import { Branch, Row } from "./tree.js" */
/** @import { State } from "./state.js" */
/** @import { Scene, Series } from "./scene.js" */

const ROW_HEIGHT = 22;
const OVERSCAN = 4;

/** @param {Event} event */
const indexUnder = ({ target }) =>
  Number(/** @type {Element} */ (target).closest(".ts-row")?.getAttribute("aria-rowindex")) - 2;

export class Table {
  /** @type {Scene | null} */
  #scene = null;
  /** @type {Series[]} Those that have a column. */
  #metrics = [];
  /** @type {Row[]} */
  #rows = [];
  /** @type {Map<number, ReturnType<typeof createRow>>} By index. */
  #drawn = new Map();
  #id = `ts-${Math.random().toString(36).slice(2)}`;
  #body = html("div", { class: "ts-rows", role: "rowgroup" });
  #head = html("div", { class: "ts-row ts-head", role: "row", "aria-rowindex": 1 });
  #setColumns = whenChanged((/** @type {string[][]} */ columns) => {
    fill(
      this.#head,
      ...columns.map(([name, title]) => html("div", { class: `ts-${name}`, role: "columnheader" }, title)),
    );
    fill(this.#body);
    this.#drawn.clear();
  });
  #nothing = html("p", "ts-nothing");
  #activate;
  #point;
  #state;
  #changed;

  element = html(
    "div",
    { class: "ts-table", role: "treegrid", "aria-label": "Layers", tabindex: 0 },
    this.#head,
    this.#body,
    this.#nothing,
  );

  /**
   * @param {(branch: Branch, definition: boolean) => void} activate
   * @param {(branch: Branch | undefined) => void} point Told of the row that the mouse or the keys are on.
   * @param {State} state
   * @param {() => void} changed Told when the selection has.
   */
  constructor(activate, point, state, changed) {
    this.#state = state;
    this.#changed = changed;
    this.#activate = activate;
    this.#point = point;
    this.element.addEventListener("scroll", () => this.draw());
    this.element.addEventListener("keydown", (event) => this.#onKey(event));
    this.element.addEventListener("focus", () => {
      if (this.element.matches(":focus-visible") && this.#selectedIndex() < 0) this.#select(0);
    });
    this.#body.addEventListener("click", (event) => this.#onClick(event));
    this.#body.addEventListener("pointerover", (event) => point(this.#rows[indexUnder(event)]?.branch));
    this.#body.addEventListener("pointerleave", () => point(undefined));
    this.element.addEventListener("blur", () => point(undefined));
  }

  /** @param {Scene} scene */
  show(scene) {
    this.#scene = scene;
    this.#metrics = scene.metrics.filter((metric) => metric.has_column || metric.name === this.#state.metric);
    this.#setColumns(columnsOf(this.#metrics));
    set(this.element, { "data-metrics": this.#metrics.length });
    this.#layOut();
  }

  /** @param {string} text */
  filter(text) {
    this.#state.filter = text.trim();
    this.element.scrollTop = 0;
    this.#layOut();
  }

  /**
   * Opens the way to a branch, and brings it to the middle if it is out of sight.
   * @param {Branch} branch
   * @param {boolean} select
   */
  reveal(branch, select) {
    for (const { key } of lineage(branch.parent)) this.#state.toggled.set(key, true);
    if (select) this.#state.selected = branch.key;
    this.#layOut();
    const top = this.#rows.findIndex((row) => row.branch === branch) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.element;
    if (top >= 0 && (top < scrollTop || top + 2 * ROW_HEIGHT > scrollTop + clientHeight)) {
      this.element.scrollTop = Math.round((top - clientHeight / 2) / ROW_HEIGHT + 1) * ROW_HEIGHT;
    }
    this.draw();
  }

  draw() {
    if (!this.#scene) return;
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - OVERSCAN);
    const inSight = Math.ceil(this.element.clientHeight / ROW_HEIGHT);
    const end = Math.min(this.#rows.length, first + inSight + 2 * OVERSCAN);
    for (const [index, { element }] of this.#drawn) {
      if (index >= first && index < end) continue;
      element.remove();
      this.#drawn.delete(index);
    }
    this.element.removeAttribute("aria-activedescendant");
    for (let index = end - 1; index >= first; index--) {
      const row = this.#rows[index];
      const drawn = this.#drawn.get(index) ?? createRow(this.#metrics);
      const { element, show } = drawn;
      if (!element.parentNode) this.#body.insertBefore(element, this.#drawn.get(index + 1)?.element ?? null);
      this.#drawn.set(index, drawn);
      const selected = row.branch.key === this.#state.selected;
      set(element, {
        id: `${this.#id}-${index}`,
        "aria-rowindex": index + 2,
        "aria-selected": String(selected),
      });
      if (selected) set(this.element, { "aria-activedescendant": element.id });
      element.style.top = `${index * ROW_HEIGHT}px`;
      show(row, this.#scene, this.#metrics);
    }
  }

  #layOut() {
    if (!this.#scene) return;
    this.#rows = visibleRows(
      this.#scene.roots,
      (branch) => this.#state.toggled.get(branch.key) ?? startsOpen(branch),
      this.#state.filter,
    );
    this.#body.style.height = `${this.#rows.length * ROW_HEIGHT}px`;
    set(this.element, { "aria-rowcount": this.#rows.length + 1 });
    this.#nothing.hidden = this.#rows.length > 0;
    this.#nothing.textContent = this.#state.filter
      ? `No layer matches “${this.#state.filter}”.`
      : "No layer has run yet.";
    this.draw();
  }

  #selectedIndex() {
    return this.#rows.findIndex(({ branch }) => branch.key === this.#state.selected);
  }

  /** @param {number} wanted */
  #select(wanted) {
    const index = Math.min(Math.max(wanted, 0), this.#rows.length - 1);
    if (index < 0) return;
    this.#state.selected = this.#rows[index].branch.key;
    this.#point(this.#rows[index].branch);
    this.#changed();
    this.scrollToSelected();
  }

  scrollToSelected() {
    const { scrollTop, clientHeight } = this.element;
    const top = this.#selectedIndex() * ROW_HEIGHT;
    if (top >= 0)
      this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + 2 * ROW_HEIGHT - clientHeight));
    this.draw();
  }

  /** @param {Row} row */
  #toggle({ branch, open }) {
    if (this.#state.filter) return;
    this.#state.toggled.set(branch.key, !open);
    this.#layOut();
  }

  /** @param {MouseEvent} event */
  #onClick(event) {
    const target = /** @type {Element} */ (event.target);
    const index = indexUnder(event);
    const row = this.#rows[index];
    if (!row) return;
    this.#select(index);
    if (row.branch.fold || (target.matches(".ts-twisty") && row.branch.children.length)) this.#toggle(row);
    else this.#activate(row.branch, event.shiftKey);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const index = this.#selectedIndex();
    const page = Math.floor(this.element.clientHeight / ROW_HEIGHT) - 1;
    /** @type {Record<string, number>} */
    const moves = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    };
    const row = this.#rows[index];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in moves) this.#select(index + moves[event.key]);
    else if (!row) return;
    else if (event.key === "ArrowRight") {
      if (row.open && row.branch.children.length) this.#select(index + 1);
      else if (row.branch.children.length) this.#toggle(row);
    } else if (event.key === "ArrowLeft") {
      if (row.open && row.branch.children.length && !this.#state.filter) this.#toggle(row);
      else this.#select(this.#rows.findLastIndex(({ depth }, at) => at < index && depth < row.depth));
    } else if (event.key === "Escape") {
      this.#state.selected = "";
      this.#changed();
    } else if (event.key === "Enter") {
      if (row.branch.fold) this.#toggle(row);
      else this.#activate(row.branch, event.shiftKey);
    } else return;
    event.preventDefault();
    event.stopPropagation();
  }
}
