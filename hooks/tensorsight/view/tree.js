/** The module tree in call order, and which of its rows show. Knows nothing of the page. */

/** @import { Layer } from "./data.js" */

/**
 * A layer, or a fold that stands for the repeats of the sibling before it.
 * @typedef {object} Branch
 * @property {string} key Stable across updates and runs of the same model.
 * @property {string} label
 * @property {Layer} layer For a fold, the first of its repeats.
 * @property {boolean} fold
 * @property {Branch | null} parent
 * @property {Branch[]} children
 */

/** @typedef {{branch: Branch, depth: number, open: boolean}} Row */

const MIN_REPEATS = 2;

/**
 * @param {Layer[]} layers
 * @param {number[]} callOrder Layer ids. A container that is never called stands where its first child does.
 * @param {Layer} [guilty] It is never folded away.
 * @returns {{roots: Branch[], byId: Map<number, Branch>}}
 */
export function buildTree(layers, callOrder, guilty) {
  /** @type {Map<number, Branch>} */
  const byId = new Map();
  const keys = new Set();
  for (const layer of layers) {
    const key = keys.has(layer.name) ? `${layer.name} #${layer.id}` : layer.name;
    keys.add(key);
    byId.set(layer.id, {
      key,
      label: layer.parent === null ? layer.label : layer.name,
      layer,
      fold: false,
      parent: null,
      children: [],
    });
  }

  /** @type {Branch[]} */
  const roots = [];
  const placed = new Set();
  const climbing = new Set(); // a damaged trace may make a layer its own ancestor
  /** @param {Branch | undefined} branch */
  const place = (branch) => {
    if (!branch || placed.has(branch)) return;
    placed.add(branch);
    climbing.add(branch);
    const parent = byId.get(branch.layer.parent ?? NaN);
    if (parent && !climbing.has(parent)) {
      place(parent);
      branch.parent = parent;
      const prefix = `${parent.layer.name}.`;
      if (branch.label.startsWith(prefix)) branch.label = branch.label.slice(prefix.length);
    }
    (branch.parent?.children ?? roots).push(branch);
    climbing.delete(branch);
  };
  for (const id of [...callOrder, ...byId.keys()]) place(byId.get(id));

  const structures = new Map();
  for (const root of roots) foldRepeats(root, structures, guilty);
  return { roots, byId };
}

/**
 * Folds runs of numbered children that are built alike, keeping the first of each run in sight.
 * @param {Branch} branch
 * @param {Map<string, number>} structures
 * @param {Layer} [guilty]
 * @returns {number} Equal for branches that are built alike.
 */
function foldRepeats(branch, structures, guilty) {
  const { children, layer } = branch;
  const kinds = children.map((child) => foldRepeats(child, structures, guilty));
  const alike = children.map((child, at) => `${child.label.replace(/\d+$/, "#")}/${kinds[at]}`);
  branch.children = [];
  for (let start = 0, end = 1; start < children.length; start = end++) {
    while (alike[end] === alike[start]) end++;
    const repeats = children.slice(start + 1, end);
    branch.children.push(children[start], ...(repeats.length < MIN_REPEATS ? repeats : [makeFold(repeats)]));
  }
  const structure = `${layer.cls}/${layer.parameters}/${layer === guilty}/${kinds}`;
  if (!structures.has(structure)) structures.set(structure, structures.size);
  return structures.get(structure) ?? 0;
}

/** @param {Branch[]} children */
function makeFold(children) {
  const { key, label, layer, parent } = children[0];
  const range = `${label}…${children[children.length - 1].label}`;
  /** @type {Branch} */
  const fold = { key: `${key}…`, label: range, layer, fold: true, parent, children };
  for (const child of children) child.parent = fold;
  return fold;
}

/**
 * The layers that a row speaks for.
 * @param {Branch} branch
 */
export const members = (branch) => (branch.fold ? branch.children : [branch]).map(({ layer }) => layer);

/**
 * Folds start closed, and so do the repeats in them.
 * @param {Branch} branch
 */
export const startsOpen = ({ fold, parent }) => !fold && !parent?.fold;

/**
 * The branch and those above it, innermost first.
 * @param {Branch | null | undefined} branch
 * @returns {Branch[]}
 */
export const lineage = (branch) => (branch ? [branch, ...lineage(branch.parent)] : []);

/**
 * Every layer, parents before their children.
 * @param {Branch[]} branches
 * @param {Layer[]} found
 */
export function inOrder(branches, found = []) {
  for (const { fold, layer, children } of branches) {
    if (!fold) found.push(layer);
    inOrder(children, found);
  }
  return found;
}

/**
 * With a filter: the layers whose name or class holds each of its words, under their ancestors, unfolded.
 * @param {Branch[]} roots
 * @param {(branch: Branch) => boolean} isOpen
 * @param {string} filter
 */
export function visibleRows(roots, isOpen, filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  /** @type {Row[]} */
  const rows = [];
  /** @param {Branch} branch @param {number} depth */
  const unfolded = (branch, depth) => {
    const open = isOpen(branch);
    rows.push({ branch, depth, open });
    if (open) for (const child of branch.children) unfolded(child, depth + 1);
  };
  /** @param {Branch} branch @param {number} depth */
  const filtered = (branch, depth) => {
    if (branch.fold) return branch.children.forEach((child) => filtered(child, depth));
    const row = { branch, depth, open: false };
    const length = rows.push(row);
    for (const child of branch.children) filtered(child, depth + 1);
    row.open = rows.length > length;
    const text = `${branch.layer.label} ${branch.layer.name} ${branch.layer.cls}`.toLowerCase();
    if (!row.open && !words.every((word) => text.includes(word))) rows.pop();
  };
  for (const root of roots) (words.length ? filtered : unfolded)(root, 0);
  return rows;
}
