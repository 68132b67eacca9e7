// Builds elements. Strings always become text: nothing in the console parses HTML.

/** @typedef {Node | string | number | null | undefined | false | unknown[]} Child */

const SVG = "http://www.w3.org/2000/svg";

/** Outlines on a grid of 24. */
const ICONS = {
  alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.3v.2",
  catalog: "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
  chart: "M5 20v-8M12 20V5M19 20v-11",
  check: "m5 12.5 4.5 4.5L19 7.5",
  chevron: "m9 6 6 6-6 6",
  code: "m8 7-5 5 5 5M16 7l5 5-5 5",
  download: "M12 4v11m-5-4.5 5 5 5-5M5 20h14",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  moon: "M20 14.5A8 8 0 0 1 9.5 4 8 8 0 1 0 20 14.5z",
  nodes: "M4 4h16v6.5H4zM4 13.5h16V20H4zM7.5 7.2h.2M7.5 16.8h.2",
  plan: "M5 4v12a2 2 0 0 0 2 2h4M5 9h6M14 9h6M14 18h6",
  play: "M7 4.5v15l12-7.5z",
  pulse: "M3 12h4l3-7 4 14 3-7h4",
  refresh: "M20 12a8 8 0 1 1-2.5-5.8M20 4v5h-5",
  schema: "M3 6h6l2 2.5h10V19H3z",
  stop: "M6.5 6.5h11v11h-11z",
  table: "M4 5h16v14H4zM4 10h16M10 10v9",
  view: "M2 12c5-9 15-9 20 0-5 9-15 9-20 0zM12 9.5a2.5 2.5 0 1 0 .01 0",
};

/**
 * @param {string} name A tag, and perhaps classes: `button.primary`.
 * @param {Record<string, any>} [attributes] `onclick` and the like are listeners, `style` an object.
 * @param {...Child} children
 * @returns {any}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  return build(document.createElement(tag || "div"), classes, attributes, children);
}

/** @type {typeof h} */
export function svg(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  return build(document.createElementNS(SVG, tag), classes, attributes, children);
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string[]} classes
 * @param {Record<string, any>} attributes
 * @param {Child[]} children
 */
function build(element, classes, attributes, children) {
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/**
 * Replaces what an element holds.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const all = /** @type {any[]} */ (children).flat(Infinity);
  element.replaceChildren(...all.filter((it) => it !== null && it !== undefined && it !== false));
  return element;
}

/**
 * Draws `element` afresh, but not under a pressed button or a selection, which that would undo.
 * @param {HTMLElement} element
 * @param {...Child} content
 */
export function redraw(element, ...content) {
  const selection = getSelection();
  const isSelected = selection?.type === "Range" && element.contains(selection.anchorNode);
  if (!element.matches(":active") && !isSelected) fill(element, content);
}

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const shape = svg("path", { d: ICONS[name] });
  return svg(`svg.icon.icon-${name}`, { viewBox: "0 0 24 24", "aria-hidden": "true" }, shape);
}

/** @param {number} share From 0 to 1. */
export function meter(share) {
  return h(".meter", {}, h("", { style: { width: `${100 * share}%` } }));
}

/** @param {Error} error */
export function failure(error) {
  const title = error.name === "Error" || error.name === "TypeError" ? "Failed" : error.name;
  const text = h("", {}, h("strong", {}, title), h("p", {}, error.message));
  return h(".failure", { role: "alert" }, icon("alert"), text);
}

/**
 * @param {keyof typeof ICONS} name
 * @param {...Child} text
 */
export function blank(name, ...text) {
  return h(".blank", {}, icon(name), h("p", {}, text));
}

/** @param {[string, Child][]} pairs Labels and values. */
export function figures(pairs) {
  const figure = (/** @type {[string, Child]} */ [label, value]) =>
    h("", {}, h("dt", {}, label), h("dd", {}, value));
  return h("dl.figures", {}, pairs.map(figure));
}

/**
 * @param {Child} title
 * @param {...Child} content
 */
export function card(title, ...content) {
  return h("section.card", {}, h("h2", {}, title), content);
}
