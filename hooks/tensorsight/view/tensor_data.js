/** What the tensor viewer asks and is told (see viewer/questions.py), and how it reads a slice's cells. */

/**
 * @typedef {object} Facts
 * @property {number[]} shape
 * @property {(string | null)[]} [axes] Their names.
 * @property {string} dtype
 * @property {string} device
 * @property {string[]} traits
 * @property {string} values The range and the count of NaNs, in words.
 * @property {number | null} nans Null if the tensor was too large to count them unasked.
 * @property {number | null} infs
 * @property {boolean} viewable
 * @property {string} [where] The paused line.
 */

/**
 * Which axis runs down, across and through the colours. `index` fixes the others.
 * @typedef {object} Plane
 * @property {number[]} index
 * @property {number | null} rows
 * @property {number | null} columns
 * @property {number | null} channels
 * @property {number[] | null} region Top, left, bottom and right; the last two are excluded.
 */

/**
 * @typedef {object} Slice
 * @property {number[]} region
 * @property {number[]} block The rows and columns that one cell stands for.
 * @property {number[]} shape Of the cells: channels, rows, columns.
 * @property {"f" | "d" | "i" | "q"} code Their type, as Python's `struct` names it.
 * @property {string} cells In base64.
 * @property {string | null} offsets Where in its block each cell's element lies.
 * @property {number | null} low Of the region's finite elements.
 * @property {number | null} high
 * @property {string} values
 * @property {number[]} histogram Equal bins from `low` to `high`.
 */

/**
 * @typedef {{ask: "facts"} | {ask: "first", shape: number[]} | {ask: "slice", shape: number[], plane: Plane}} Question
 * @typedef {{name: string, ask(question: Question): Promise<any>}} Host An answer may be `{error}`.
 */

const ARRAYS = { f: Float32Array, d: Float64Array, i: Int32Array, q: BigInt64Array };

/** @param {string} text */
const bytes = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0)).buffer;

export class Cells {
  /** @param {Slice} slice */
  constructor(slice) {
    this.slice = slice;
    this.channels = slice.shape[0];
    this.rows = slice.shape[1];
    this.columns = slice.shape[2];
    this.values = new ARRAYS[slice.code](bytes(slice.cells));
    this.offsets = slice.offsets === null ? null : new Int32Array(bytes(slice.offsets));
  }

  /** @param {number} row @param {number} column @param {number} channel */
  value(row, column, channel = 0) {
    return this.values[(channel * this.rows + row) * this.columns + column];
  }

  /** The fewest digits that give the stored number back. @param {number} row @param {number} column */
  exact(row, column, channel = 0) {
    const value = this.value(row, column, channel);
    if (typeof value === "number" && this.slice.code === "f" && Number.isFinite(value)) {
      for (let digits = 1; digits < 10; digits++) {
        const short = Number(value.toPrecision(digits));
        if (Math.fround(short) === value) return String(short);
      }
    }
    return String(value).replace("Infinity", "Inf");
  }

  /** The row and column, in the plane, of the element that a cell shows. @param {number} row @param {number} column */
  element(row, column) {
    const { region, block } = this.slice;
    const offset = this.offsets?.[row * this.columns + column] ?? 0;
    return [
      region[0] + row * block[0] + Math.floor(offset / block[1]),
      region[1] + column * block[1] + (offset % block[1]),
    ];
  }

  /** The cell that holds an element of the plane, if the region does. @param {number[]} element */
  holding([row, column]) {
    const { region, block } = this.slice;
    if (row < region[0] || row >= region[2] || column < region[1] || column >= region[3]) return null;
    return [Math.floor((row - region[0]) / block[0]), Math.floor((column - region[1]) / block[1])];
  }
}
