// One card for each item in the filters, with its count and related items.

import { createHtml, createItemNames, getElement, replaceKeepingFocus } from "./dom.js";
import { openExplanation } from "./explanation.js";
import { formatCount, formatPercent } from "./format.js";
import {
  createRecommendations,
  getEmptyReason,
  getTokenText,
  getUnknownText,
  queryCount,
  queryRelated,
} from "./recommendations.js";
import { getSelectedItems } from "./view.js";

async function loadItem(query, item) {
  const [response, count] = await Promise.all([queryRelated(query, item), queryCount(query, item)]);
  return { item, response, count };
}

function createItemCard({ item, response, count }, status) {
  const { recommendations, unknown, baskets } = response;
  const countText = count
    ? `In ${formatCount(count, "basket")}, ${formatPercent(count / baskets)} of all`
    : "";
  const reason = unknown.length
    ? getUnknownText(item, response)
    : getEmptyReason(item, count, response, status);
  const notes = [!recommendations.length && reason, getTokenText(response)];
  return createHtml(
    "section",
    { class: "card" },
    createHtml(
      "div",
      { class: "heading" },
      createHtml("h2", {}, createItemNames([item])),
      createHtml("p", {}, countText),
    ),
    createHtml(
      "ol",
      { class: "list", "aria-label": "Related items" },
      createRecommendations(recommendations, openExplanation),
    ),
    createHtml("p", { class: "note" }, notes.filter(Boolean).join("\n")),
  );
}

export const itemsPanel = {
  load: (query) => Promise.all(getSelectedItems().map((item) => loadItem(query, item))),
  render: (entries, status) =>
    replaceKeepingFocus(
      getElement("items"),
      entries.map((entry) => createItemCard(entry, status)),
    ),
};
