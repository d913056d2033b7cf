// Lists of recommendations, for the cart and for one item, and the reasons why one is empty.

import { ignoreStatus } from "./api.js";
import { createButton, createChips, createHtml, createItemNames } from "./dom.js";
import { formatCount, formatMeasure, formatPercent } from "./format.js";
import { getLabel } from "./labels.js";
import { view } from "./view.js";

const MAX_RECOMMENDATIONS = 5;
const MAX_RELATED_ITEMS = 8;

export const queryCart = (query) => query("recommend", { item: view.cart, k: MAX_RECOMMENDATIONS });
export const queryRelated = (query, item) => query("related", { item, k: MAX_RELATED_ITEMS });

// Returns the item's count, or null if read_token hides it.
export const queryCount = async (query, item) =>
  (await query("count", { item }).catch(ignoreStatus(403)))?.count ?? null;

export const createRecommendations = (recommendations, onOpen) =>
  recommendations.map(({ item, rule, filled }) => {
    const reason = createHtml(
      "span",
      { class: "reason" },
      `In ${formatMeasure(rule, "confidence")} of baskets with `,
      createItemNames(rule.antecedent),
      `, against ${formatPercent(rule.consequent_count / rule.baskets)} of all`,
    );
    const openRule = () => onOpen(rule, filled);
    return createHtml("li", {}, createButton(rule.id, openRule, createChips([item], "consequent"), reason));
  });

export function getUnknownText(item, { min_visible_count: minVisibleCount }) {
  const scope = view.group ? " in this group" : "";
  return `No such item${scope}${minVisibleCount ? ", or the token hides it" : ""}: ${item}.`;
}

export const getTokenText = ({ min_visible_count: minVisibleCount }) =>
  minVisibleCount
    ? `This token hides some results: items and pairs in fewer than ${formatCount(minVisibleCount, "basket")}.`
    : "";

// Returns why the known `item`, which is in `count` baskets, has no recommendation.
export function getEmptyReason(item, count, response, status, hasOtherCartItems = false) {
  const { settings, catalog_items: catalogSize } = status;
  const name = getLabel(item);
  const minCount = Math.max(settings.min_count ?? 1, response.min_visible_count);
  if (settings.exclude?.includes(item)) return `The setting exclude leaves out ${name}.`;
  if (settings.antecedents && !settings.antecedents.includes(item)) {
    return `The setting antecedents does not list ${name}.`;
  }
  if (count === null) return `The token hides the baskets with ${name}.`;
  if (count === 0) return `${name} is in no basket.`;
  if (count < minCount)
    return `${name} is in only ${formatCount(count, "basket")}; a pair needs ${minCount}.`;
  const candidate = `other ${catalogSize ? "available " : ""}item${settings.consequents ? " in consequents" : ""}`;
  const scope = hasOtherCartItems ? " outside the cart" : "";
  return `No ${candidate}${scope} is bought with ${name} in at least ${formatCount(minCount, "basket")}.`;
}
