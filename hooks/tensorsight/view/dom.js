/** Builds elements. Text only ever becomes a text node or an attribute, so a trace cannot inject markup. */

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== String(value)) element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * Replaces the children of `element`, leaving out those that are false or empty.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string | Attributes} attributes A string stands for the class.
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  return fill(set(element, typeof attributes === "string" ? { class: attributes } : attributes), ...children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);
}

/**
 * Leaves equal text alone, so that a selection in it survives live updates.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Wraps `render` so that it runs only when its argument's content differs from the last call's. Rebuilding
 * a control on every update would close its menu, take its focus and swallow clicks.
 * @template T
 * @param {(value: T) => void} render
 * @returns {(value: T) => void}
 */
export function whenChanged(render) {
  let last = "";
  return (value) => {
    const content = JSON.stringify({ value });
    if (content !== last) render(value);
    last = content;
  };
}

/** A menu that hides when there is no choice. @param {string} label @param {(value: string) => void} pick */
export function createPicker(label, pick) {
  const element = html("select", { "aria-label": label });
  element.addEventListener("change", () => pick(element.value));
  const show = whenChanged((/** @type {{options: string[][], chosen: string}} */ { options, chosen }) => {
    fill(element, ...options.map(([value, text]) => html("option", { value }, text)));
    element.value = chosen;
    element.hidden = options.length < 2;
  });
  return { element, show };
}
