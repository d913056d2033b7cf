// The filters that the table, the charts and the export share.

import { attachCombobox, searchItems } from "./combobox.js";
import { createRemovableChips, getElement, replaceKeepingFocus, setText } from "./dom.js";
import { ITEM_FIELDS, updateView, view } from "./view.js";

const TEXT_FIELDS = ["search", "min_confidence", "min_lift"];
const SWITCH_FIELDS = ["prune_redundant", "prune_insignificant"];
const NUMBER_RANGES = {
  min_confidence: [100, "Confidence must be a number from 0 to 100."],
  min_lift: [1e9, "Lift must be a number from 0 to 1,000,000,000."],
};

const fields = getElement("filters").elements;
let editedField = null; // Consecutive edits of one field share a history entry.

const parseNumber = (text) => Number(text.replace(/^(\d*),(\d{1,2})$/, "$1.$2")); // A decimal comma.

function getFieldError(name) {
  const [maximum, message] = NUMBER_RANGES[name];
  const value = parseNumber(view[name]);
  return value >= 0 && value <= maximum ? "" : message;
}

export const getFilterError = () => Object.keys(NUMBER_RANGES).map(getFieldError).join(" ").trim();

// Returns the parameters of /v1/rules. Callers must check `getFilterError` first.
export const getFilters = () => ({
  antecedent_item: view.if,
  consequent_item: view.then,
  item: view.item,
  search: view.search,
  // Sent as text, because dividing by 100 can add a rounding error and thresholds are exact.
  min_confidence: view.min_confidence && `${parseNumber(view.min_confidence).toFixed(6)}e-2`,
  min_lift: view.min_lift && parseNumber(view.min_lift),
  prune_redundant: view.prune_redundant,
  prune_insignificant: view.prune_insignificant,
});

// Returns a page of the filtered rules, which is empty while a filter is invalid.
export const queryRules = async (query, parameters) =>
  getFilterError() ? { rules: [], total: 0 } : query("rules", { ...getFilters(), ...parameters });

const setFilters = (changes, shouldReplace) => updateView({ ...changes, page: 1 }, shouldReplace);

export const selectItems = (items) => setFilters({ if: [], then: [], search: "", item: items });

function renderItemChips() {
  for (const name of ITEM_FIELDS) {
    const removeItem = (item) => {
      setFilters({ [name]: view[name].filter((other) => other !== item) });
      getElement(`${name}-input`).focus();
    };
    replaceKeepingFocus(getElement(`${name}-chips`), createRemovableChips(view[name], removeItem));
  }
}

function renderView() {
  editedField = null;
  for (const name of TEXT_FIELDS) {
    if (fields[name].value.trim() !== view[name]) fields[name].value = view[name];
  }
  for (const name of SWITCH_FIELDS) fields[name].checked = view[name];
  for (const name of Object.keys(NUMBER_RANGES)) fields[name].ariaInvalid = Boolean(getFieldError(name));
  setText(getElement("filter-error"), getFilterError());
  renderItemChips();
}

export const filtersPanel = { renderView, render: renderItemChips };

for (const name of ITEM_FIELDS) {
  const addItem = (item) => setFilters({ [name]: [...new Set([...view[name], item])] });
  attachCombobox(getElement(`${name}-input`), searchItems, addItem);
}
for (const name of TEXT_FIELDS) {
  fields[name].addEventListener("input", () => {
    const text = fields[name].value.trim();
    if (text === view[name]) return;
    setFilters({ [name]: text }, name === editedField);
    editedField = name;
  });
}
for (const name of SWITCH_FIELDS) {
  fields[name].addEventListener("change", () => setFilters({ [name]: fields[name].checked }));
}
getElement("filters").addEventListener("submit", (event) => event.preventDefault());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  fields.search.focus();
});
