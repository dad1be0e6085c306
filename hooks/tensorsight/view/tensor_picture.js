/** Draws a slice as a heat map or an image, and its histogram, which is also the key to the colours. */
import { fill, html, svg } from "./dom.js";
import { integer, number } from "./format.js";

/** @import { Cells, Slice } from "./tensor_data.js" */

// The colours owe nothing to the theme, so a change of theme needs no repainting.
const SEQUENTIAL = [0x1b2a55, 0x2a6f97, 0x4fb3a5, 0xf4f1bb];
const DIVERGING = [0x1f5fa8, 0x8fbbdd, 0xf5f5f2, 0xf0b077, 0xb5500f];
const SPOILED = { NaN: [255, 0, 200], Inf: [150, 0, 0], "-Inf": [0, 0, 0] };
const MAX_CELL = 64;
const MIN_SIDE = 32;
const LABEL_WIDTH = 44;

/** @param {number} value */
function spoiled(value) {
  if (Number.isFinite(value)) return null;
  return SPOILED[Number.isNaN(value) ? "NaN" : value > 0 ? "Inf" : "-Inf"];
}

/** Values of both signs are set about a white zero. @param {Slice} slice */
function colouring(slice) {
  const [low, high] = [slice.low ?? 0, slice.high ?? 0];
  const reach = Math.max(-low, high);
  const [stops, from, to] = low < 0 && high > 0 ? [DIVERGING, -reach, reach] : [SEQUENTIAL, low, high];
  return (/** @type {number} */ value) => {
    const at = ((value / 2 - from / 2) / (to / 2 - from / 2) || 0) * (stops.length - 1);
    const stop = Math.max(0, Math.min(Math.floor(at), stops.length - 2));
    return [16, 8, 0].map((shift) => {
      const [near, far] = [(stops[stop] >> shift) & 255, (stops[stop + 1] >> shift) & 255];
      return Math.round(near + (far - near) * (at - stop));
    });
  };
}

/** An image keeps its own levels if it is in 0 to 1 or 0 to 255, and is else stretched. @param {Slice} slice */
function levels({ low, high, code }) {
  const [least, most] = [low ?? 0, high ?? 0];
  const top = least < 0 ? null : most <= 1 ? 1 : most <= 255 && code === "i" ? 255 : null;
  const [from, to] = top ? [0, top] : [least, most];
  return (/** @type {number} */ value) => (255 * (value - from)) / (to - from || 1);
}

/** @param {Cells} cells */
function pixels(cells) {
  const image = new ImageData(cells.columns, cells.rows);
  const [colour, level] = [colouring(cells.slice), levels(cells.slice)];
  for (let row = 0; row < cells.rows; row++) {
    for (let column = 0; column < cells.columns; column++) {
      const values = Array.from({ length: cells.channels }, (_, at) => Number(cells.value(row, column, at)));
      const shade =
        values.map(spoiled).find(Boolean) ?? (values.length > 1 ? values.map(level) : colour(values[0]));
      image.data.set([...shade, 255], 4 * (row * cells.columns + column));
    }
  }
  return image;
}

/** @param {(cell: number[]) => void} point @param {(cell: number[]) => void} choose */
export function createPicture(point, choose) {
  /** @type {Cells | null} */
  let cells = null;
  /** @type {number[] | null} */
  let marked = null;
  const canvas = html("canvas", { role: "img", "aria-label": "The slice", tabindex: 0 });
  const labels = html("div", "ts-labels");
  const mark = html("div", { class: "ts-mark", hidden: "" });
  const frame = html("div", "ts-frame", canvas, labels, mark);
  const element = html("div", "ts-picture", frame);

  function layOut() {
    if (!cells) return;
    const { rows, columns, channels } = cells;
    const fitting = [element.clientHeight / rows, element.clientWidth / columns];
    const square = Math.min(...fitting, MAX_CELL);
    // A long, thin slice is stretched rather than drawn as a line.
    const stretches = channels === 1 && square < 8;
    const [height, width] = fitting.map((fit, axis) =>
      stretches ? Math.max(square, Math.min(fit, MIN_SIDE, axis ? 16 : MIN_SIDE)) : square,
    );
    frame.style.height = `${height * rows}px`;
    frame.style.width = `${width * columns}px`;
    const shown = cells;
    const colour = colouring(shown.slice);
    const count = width >= LABEL_WIDTH && channels === 1 ? rows * columns : 0;
    labels.style.gridTemplate = `repeat(${rows}, 1fr) / repeat(${columns}, 1fr)`;
    const texts = Array.from({ length: count }, (_, at) => {
      const value = Number(shown.values[at]);
      const [red, green, blue] = spoiled(value) ?? colour(value);
      const isWhole = "iq".includes(shown.slice.code) && Math.abs(value) < 1e6;
      const tone = 3 * red + 6 * green + blue > 1350 ? "ts-on-light" : "ts-on-dark";
      return html("span", tone, isWhole ? String(value) : number(value));
    });
    fill(labels, ...texts);
  }

  /** @param {MouseEvent} event */
  function cellAt({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    const shares = [(clientY - box.y) / box.height, (clientX - box.x) / box.width];
    return within(shares.map((share, axis) => Math.floor(share * (axis ? canvas.width : canvas.height))));
  }

  /** @param {number[]} cell */
  const within = (cell) =>
    cell.map((at, axis) => Math.max(0, Math.min(at, (axis ? canvas.width : canvas.height) - 1)));

  canvas.addEventListener("mousemove", (event) => point(cellAt(event)));
  canvas.addEventListener("click", (event) => choose(cellAt(event)));
  canvas.addEventListener("keydown", (event) => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (step) point(marked ? within(marked.map((at, axis) => at + step[axis])) : [0, 0]);
    else if (event.key === "Enter" && marked) choose(marked);
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
  const resizes = new ResizeObserver(layOut);
  resizes.observe(element);

  return {
    element,
    /** @param {Cells} shown */
    show(shown) {
      cells = shown;
      [canvas.width, canvas.height] = [shown.columns, shown.rows];
      canvas.getContext("2d")?.putImageData(pixels(shown), 0, 0);
      canvas.classList.toggle("ts-zooms", shown.offsets !== null);
      layOut();
    },
    /** @param {number[] | null} cell */
    mark(cell) {
      marked = cell;
      mark.hidden = !cell;
      if (!cell) return;
      const [height, width] = [100 / canvas.height, 100 / canvas.width];
      const box = { top: cell[0] * height, left: cell[1] * width, height, width };
      for (const [side, share] of Object.entries(box)) mark.style.setProperty(side, `${share}%`);
    },
    dispose: () => resizes.disconnect(),
  };
}

/** @param {Slice} slice */
export function histogram(slice) {
  const { histogram: counts, low, high } = slice;
  const kinds = Object.entries(SPOILED).filter(([name]) =>
    new RegExp(`\\d ${name.slice(-3)}`).test(slice.values),
  );
  const key = kinds.map(([name, colour]) => {
    const swatch = html("i");
    swatch.style.background = `rgb(${colour})`;
    return html("span", "ts-key", swatch, name);
  });
  if (low === null || high === null) return key;
  const colour = colouring(slice);
  const isWhole = "iq".includes(slice.code) && high - low + 1 === counts.length;
  const most = Math.max(...counts);
  /** @param {number} bin */
  const edge = (bin) => low * (1 - bin / counts.length) + high * (bin / counts.length);
  const bars = counts.flatMap((count, bin) => {
    const span = isWhole ? String(low + bin) : `${number(edge(bin))} to ${number(edge(bin + 1))}`;
    const height = count && Math.max((36 * count) / most, 1); // one outlier still shows
    const tint = `rgb(${colour(isWhole ? low + bin : edge(bin + 0.5))})`;
    const title = svg("title", {}, `${span}: ${integer(count)}`);
    return [
      svg("rect", { class: "ts-bin", x: bin + 0.05, y: 36 - height, width: 0.9, height }, title),
      slice.shape[0] === 1 && svg("rect", { x: bin, y: 38, width: 1.02, height: 6, fill: tint }),
    ];
  });
  const box = { viewBox: `0 0 ${counts.length} 44`, preserveAspectRatio: "none" };
  const chart = svg("svg", { ...box, role: "img", "aria-label": "Histogram" }, ...bars);
  return [html("span", "ts-dim", number(low)), chart, html("span", "ts-dim", number(high)), ...key];
}
