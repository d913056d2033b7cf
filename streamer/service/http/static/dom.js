// DOM helpers. Strings always become text nodes, so an item name is never parsed as markup.

import { getLabel } from "./labels.js";

export const getElement = (id) => document.getElementById(id);

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat());
  return node;
}

export const createHtml = (tag, attributes = {}, ...children) =>
  populateNode(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replaces the children and restores focus: to the element with the same `data-key`, or else
// to the one at the same index.
export function replaceKeepingFocus(parent, children) {
  const getKeyedNodes = () => [...parent.querySelectorAll("[data-key]")];
  const focused = document.activeElement;
  const focusIndex = getKeyedNodes().indexOf(focused);
  parent.replaceChildren(...children);
  if (focusIndex < 0) return;
  const nodes = getKeyedNodes();
  const match = nodes.find((node) => node.dataset.key === focused.dataset.key);
  (match ?? nodes[focusIndex] ?? nodes.at(-1))?.focus({ preventScroll: true });
}

// Screen readers announce a live region whenever it is written to, changed or not.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// `bdi` isolates a right-to-left name, which would otherwise reverse the rule's direction.
export const createChips = (items, className = "", getName = getLabel) =>
  items.map((item) => createHtml("bdi", { class: `item ${className}`, title: item }, getName(item)));

export const createRuleChips = (rule, getName = getLabel) => [
  ...createChips(rule.antecedent, "", getName),
  createHtml("span", { class: "arrow" }, "→"),
  ...createChips(rule.consequent, "consequent", getName),
];

export const createItemNames = (items) => createHtml("bdi", {}, items.map(getLabel).join(" and "));

export const createButton = (key, onclick, ...children) =>
  createHtml("button", { type: "button", class: "unstyled", "data-key": key, onclick }, ...children);

export const createRemovableChips = (items, onRemove, getName = getLabel) =>
  items.map((item) => {
    const button = createButton(item, () => onRemove(item), createChips([item], "removable", getName));
    button.ariaLabel = `Remove ${getName(item)}`;
    return button;
  });

// A chart mark that acts as a button. On hover or focus, its card's caption shows `label`.
export function createSvgButton(key, label, onActivate, attributes, ...children) {
  const showCaption = ({ target }) => setText(target.closest(".card").querySelector(".caption"), label);
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onActivate(event);
  };
  const handlers = { onclick: onActivate, onkeydown, onfocus: showCaption, onpointerenter: showCaption };
  const buttonAttributes = { role: "button", tabindex: 0, "data-key": key, "aria-label": label };
  return createSvg("g", { ...buttonAttributes, ...handlers, ...attributes }, ...children);
}
