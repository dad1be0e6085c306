/** The tensor viewer. It knows no host, and holds only the slice that it shows: see tensor_data.js. */
import { fill, html, setText } from "./dom.js";
import { createAxes, firstPlane, roleOf } from "./tensor_axes.js";
import { Cells } from "./tensor_data.js";
import { createPicture, histogram } from "./tensor_picture.js";

/** @import { Facts, Host, Plane, Question } from "./tensor_data.js" */

const CLOSE_UP = 64; // the rows and columns that are kept around an element when zooming in

/**
 * Fills `parent`, which needs a height. Call `refresh` at first, and whenever the tensor may have changed.
 * @param {HTMLElement} parent
 * @param {Host} host
 */
export function mount(parent, host) {
  /** @type {Facts} */
  let facts;
  /** @type {Plane} What is wanted. */
  let plane;
  /** @type {{cells: Cells, plane: Plane} | undefined} What is drawn. */
  let drawn;
  /** @type {number[] | null} The row and column that the readout is about. */
  let pointed = null;
  /** @type {Map<() => Promise<void>, null>} */
  const waiting = new Map();
  let busy = false;

  /** @param {string} text @param {() => void} action */
  const button = (text, action) =>
    Object.assign(html("button", { type: "button" }, text), { onclick: action });
  const title = html("code", "ts-tensor-name", host.name);
  const kind = html("span", "ts-dim");
  const values = html("span", "ts-tensor-values");
  const first = button("First NaN", () => enqueue(findFirst));
  const out = button("Zoom out", () => change({ ...plane, region: null }));
  const buttons = html("span", "ts-tensor-buttons", first, out, button("Refresh", refresh));
  const notice = html("p", { class: "ts-tensor-notice", role: "alert", hidden: "" });
  const axes = createAxes(change);
  const picture = createPicture(
    point,
    (cell) => drawn?.cells.offsets && zoomTo(drawn.cells.element(cell[0], cell[1])),
  );
  const caption = html("span", "ts-tensor-caption ts-dim");
  const readout = html("code", { class: "ts-readout", role: "status" });
  const bins = html("div", "ts-histogram");
  const body = html("div", "ts-tensor-body", axes.element, picture.element, readout, caption, bins);
  const head = html("div", "ts-tensor-head", title, kind, values, buttons);
  const root = html("div", { class: "tensorsight ts-tensor", "data-lm-suppress-shortcuts": "true" });
  body.hidden = first.hidden = out.hidden = true;
  parent.append(fill(root, head, notice, body));

  /** One question is in flight at most, so a dragged slider builds no backlog. @param {() => Promise<void>} task */
  async function enqueue(task) {
    waiting.set(task, null);
    if (busy) return;
    root.ariaBusy = String((busy = true));
    for (const next of waiting.keys()) {
      waiting.delete(next);
      await next().catch((error) => say(error.message));
    }
    root.ariaBusy = String((busy = false));
  }

  /** The last picture stays, dimmed. @param {string} text */
  function say(text) {
    setText(notice, text);
    notice.hidden = !text;
    root.classList.toggle("ts-outdated", Boolean(text));
  }

  /** @param {Question} question */
  async function ask(question) {
    const answer = await host.ask(question);
    if (answer.error) throw new Error(answer.error);
    return answer;
  }

  function refresh() {
    void enqueue(loadFacts);
  }

  async function loadFacts() {
    const before = facts;
    facts = await ask({ ask: "facts" });
    const dims = facts.shape.map((size, at) =>
      [facts.axes?.[at], size ?? "?"].filter((part) => part || part === 0),
    );
    setText(title, `${host.name}: [${dims.map((parts) => parts.join("=")).join(", ")}]`);
    setText(kind, [facts.dtype, facts.device, ...facts.traits, facts.where].filter(Boolean).join(" · "));
    setText(values, facts.values);
    values.classList.toggle("ts-spoiled", Boolean(facts.nans));
    setText(first, facts.infs && !facts.nans ? "First Inf" : "First NaN");
    first.hidden = !facts.viewable || (facts.nans === 0 && facts.infs === 0);
    body.hidden = !facts.viewable;
    if (!facts.viewable) throw new Error(`${host.name} has no dense elements to show.`);
    axes.build(facts);
    const isSame = before?.viewable && String(before.shape) === String(facts.shape);
    if (!isSame) pointed = null;
    change(isSame ? plane : firstPlane(facts.shape));
  }

  /** @param {Plane} next */
  function change(next) {
    if (next.rows !== plane?.rows || next.columns !== plane?.columns) pointed = null;
    axes.show((plane = next));
    void enqueue(loadSlice);
  }

  async function loadSlice() {
    const asked = plane;
    const cells = new Cells(await ask({ ask: "slice", shape: facts.shape, plane: asked }));
    const { region, block } = cells.slice;
    drawn = { cells, plane: asked };
    const spans = [0, 1].map((at) => (asked.region ? `${region[at]}:${region[at + 2]}` : ":"));
    const pick = cells.channels > 1 ? "the first" : "the largest in magnitude";
    const pooling = ` · a cell is ${pick} of ${block.join(" × ")} elements, or a NaN among them; click to zoom in`;
    setText(caption, `${indexed(asked, spans)}: ${cells.slice.values}${cells.offsets ? pooling : ""}`);
    fill(bins, ...histogram(cells.slice));
    out.hidden = !asked.region;
    say("");
    picture.show(cells);
    point(pointed && cells.holding(pointed));
  }

  /** As Python indexes it. @param {Plane} of @param {(string | number)[]} place The row and the column. */
  function indexed(of, place) {
    const parts = { rows: place[0], columns: place[1], channels: ":" };
    const index = of.index.map((at, axis) => {
      const role = roleOf(of, axis);
      return role ? parts[role] : at;
    });
    return index.length ? `${host.name}[${index.join(", ")}]` : host.name;
  }

  /** @param {number[] | null} cell */
  function point(cell) {
    picture.mark(cell);
    if (!cell || !drawn) return setText(readout, "");
    const { cells } = drawn;
    pointed = cells.element(cell[0], cell[1]);
    const exact = Array.from({ length: cells.channels }, (_, at) => cells.exact(cell[0], cell[1], at));
    const element = indexed(drawn.plane, pointed);
    const value = exact.length > 1 ? `[${exact.join(", ")}]` : exact[0];
    setText(readout, `${facts.dtype.startsWith("complex") ? `abs(${element})` : element} = ${value}`);
  }

  /** @param {number[]} element @param {number[]} index */
  function zoomTo(element, index = plane.index) {
    const sizes = [plane.rows, plane.columns].map((axis) => (axis === null ? 1 : facts.shape[axis]));
    const starts = sizes.map((size, at) =>
      Math.max(0, Math.min(element[at] - CLOSE_UP / 2, size - CLOSE_UP)),
    );
    const ends = sizes.map((size, at) => Math.min(starts[at] + CLOSE_UP, size));
    pointed = element;
    change({ ...plane, index, region: sizes.some((size) => size > CLOSE_UP) ? [...starts, ...ends] : null });
  }

  async function findFirst() {
    /** @type {{index: number[] | null}} */
    const { index } = await ask({ ask: "first", shape: facts.shape });
    if (!index) return setText(readout, "There is no NaN or Inf.");
    zoomTo(
      [plane.rows, plane.columns].map((axis) => (axis === null ? 0 : index[axis])),
      index,
    );
  }

  return {
    refresh,
    dispose() {
      picture.dispose();
      root.remove();
    },
  };
}
