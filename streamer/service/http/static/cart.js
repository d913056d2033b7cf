// The cart panel and its recommendations.

import { attachCombobox, searchItems } from "./combobox.js";
import { createRemovableChips, getElement, replaceKeepingFocus, setText } from "./dom.js";
import { openExplanation } from "./explanation.js";
import {
  createRecommendations,
  getEmptyReason,
  getTokenText,
  getUnknownText,
  queryCart,
  queryCount,
} from "./recommendations.js";
import { updateView, view } from "./view.js";

const EMPTY_CART_TEXT = "Add an item to see recommendations.";

const input = getElement("cart-item");
let renderedCartKey = null; // Identifies the cart whose recommendations are displayed.

const getCartKey = () => JSON.stringify([view.group, view.cart]);

function removeItem(item) {
  updateView({ cart: view.cart.filter((other) => other !== item) });
  if (!view.cart.length) input.focus();
}

const renderChips = () =>
  replaceKeepingFocus(getElement("cart"), createRemovableChips(view.cart, removeItem));

function renderList(recommendations, note) {
  replaceKeepingFocus(getElement("recommendations"), createRecommendations(recommendations, openExplanation));
  setText(getElement("cart-note"), note);
}

function clearOutdatedList(note) {
  if (renderedCartKey === getCartKey()) return;
  renderedCartKey = null;
  renderList([], view.cart.length ? note : EMPTY_CART_TEXT);
}

async function loadCart(query) {
  if (!view.cart.length) return null;
  const response = await queryCart(query);
  const knownItems = view.cart.filter((item) => !response.unknown.includes(item));
  const loadCount = async (item) => [item, await queryCount(query, item)];
  return {
    response,
    counts: response.recommendations.length ? [] : await Promise.all(knownItems.map(loadCount)),
  };
}

function renderCart(data, status) {
  renderedCartKey = getCartKey();
  renderChips();
  if (!data) return renderList([], EMPTY_CART_TEXT);
  const { response, counts } = data;
  const notes = [
    ...response.unknown.map((item) => getUnknownText(item, response)),
    ...counts.map(([item, count]) => getEmptyReason(item, count, response, status, counts.length > 1)),
    getTokenText(response),
  ];
  renderList(response.recommendations, notes.filter(Boolean).join("\n"));
}

export const cartPanel = {
  renderView() {
    renderChips();
    clearOutdatedList("Loading…");
  },
  load: loadCart,
  render: renderCart,
  renderError: () => clearOutdatedList("No recommendations for this cart until the service responds."),
};

const addItem = (item) => updateView({ cart: [...new Set([...view.cart, item])] });
getElement("cart-add").addEventListener("click", attachCombobox(input, searchItems, addItem));
