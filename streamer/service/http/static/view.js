// The one state object, mirrored in the address. A field with its default value is omitted there.

import { MEASURES } from "./format.js";

export const PAGE_SIZES = [15, 50, 100, 250];
export const ITEM_FIELDS = ["if", "then", "item"];

const DEFAULT_VIEW = {
  group: "",
  if: [],
  then: [],
  item: [],
  search: "",
  min_confidence: "",
  min_lift: "",
  prune_redundant: false,
  prune_insignificant: false,
  sort: "lift",
  reverse: false,
  size: PAGE_SIZES[0],
  page: 1,
  comparison_page: 1,
  cart: [],
  rule: "",
  pair: "",
};

function parseField(texts, defaultValue) {
  if (Array.isArray(defaultValue)) return [...new Set(texts.filter((text) => text.trim()))];
  if (typeof defaultValue === "boolean") return texts[0] === "true";
  if (typeof defaultValue === "number") return /^[1-9]\d{0,5}$/.test(texts[0]) ? +texts[0] : defaultValue;
  return texts[0] ?? defaultValue;
}

function parseAddress() {
  const parameters = new URLSearchParams(location.search);
  const fields = Object.fromEntries(
    Object.entries(DEFAULT_VIEW).map(([name, value]) => [name, parseField(parameters.getAll(name), value)]),
  );
  if (!Object.hasOwn(MEASURES, fields.sort)) fields.sort = DEFAULT_VIEW.sort;
  if (!PAGE_SIZES.includes(fields.size)) fields.size = DEFAULT_VIEW.size;
  return fields;
}

// An array value becomes a repeated parameter, and an empty or false value is omitted.
export const encodeQuery = (parameters) =>
  new URLSearchParams(
    Object.entries(parameters).flatMap(([name, values]) =>
      [values].flat().flatMap((value) => (value || value === 0 ? [[name, value]] : [])),
    ),
  ).toString();

export const view = parseAddress();

// Dispatches "change" after `view` changes.
export const viewEvents = new EventTarget();

export const encodeView = () =>
  encodeQuery(
    Object.fromEntries(Object.entries(view).filter(([name, value]) => value !== DEFAULT_VIEW[name])),
  );

// Adds a history entry, or with `shouldReplace` overwrites the current one.
export function updateView(changes, shouldReplace = false) {
  const previousQuery = encodeView();
  Object.assign(view, changes);
  const query = encodeView();
  if (query === previousQuery) return;
  history[shouldReplace ? "replaceState" : "pushState"](null, "", query ? `?${query}` : location.pathname);
  viewEvents.dispatchEvent(new CustomEvent("change", { detail: { isReplacement: shouldReplace } }));
}

export const getSelectedItems = () => [...new Set(ITEM_FIELDS.flatMap((name) => view[name]))];
export const resetView = () => updateView(DEFAULT_VIEW);

addEventListener("popstate", () => {
  Object.assign(view, parseAddress());
  viewEvents.dispatchEvent(new Event("change"));
});
