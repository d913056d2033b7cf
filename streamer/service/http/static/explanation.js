// The rule dialog: counts, measures, history and example baskets.

import { ignoreStatus } from "./api.js";
import { getExtent, createLabel, createGridLine, createScale, getPercentTicks } from "./axes.js";
import { getElement, createChips, createHtml, createItemNames, createRuleChips, createSvg } from "./dom.js";
import { MEASURES, formatCount, formatInteger, formatMeasure, formatPercent, formatTime } from "./format.js";
import { queryCart, queryRelated } from "./recommendations.js";
import { getSelectedItems, updateView, view } from "./view.js";

const MAX_BASKET_IDS = 8;
const PAIR_TEXT = "These are the exact counts of a pair of related items, whatever the thresholds for rules.";

const dialog = getElement("explanation");
const title = getElement("explanation-title");
const body = getElement("explanation-body");
let titleId; // The id of the rule in the title, which stays there after the rule is removed.
let opener = {};

const getOpenId = () => view.rule || view.pair;

function createSummary(rule) {
  return createHtml(
    "p",
    {},
    `Of the ${formatCount(rule.antecedent_count, "basket")} with `,
    createItemNames(rule.antecedent),
    ", ",
    createHtml("strong", {}, `${formatInteger(rule.count)} (${formatPercent(rule.confidence)})`),
    " also contain ",
    createItemNames(rule.consequent),
    `, against ${formatPercent(rule.consequent_count / rule.baskets)} of all baskets. `,
    `That is ${formatMeasure(rule, "lift")} times as often as chance.`,
  );
}

function createContingencyTable(rule) {
  const { count, antecedent_count: antecedentCount, consequent_count: consequentCount, baskets } = rule;
  const createRow = (name, matchCount, total, className) =>
    createHtml(
      "tr",
      {},
      createHtml("th", { scope: "row" }, name),
      createHtml("td", { class: className }, formatInteger(matchCount)),
      createHtml("td", {}, formatInteger(total - matchCount)),
      createHtml("td", {}, formatInteger(total)),
    );
  const headings = ["Baskets", ["With ", createItemNames(rule.consequent)], "Without", "All"];
  return createHtml(
    "table",
    {},
    createHtml(
      "tr",
      {},
      headings.map((text) => createHtml("th", { scope: "col" }, text)),
    ),
    createRow(["With ", createItemNames(rule.antecedent)], count, antecedentCount, "joint-count"),
    createRow("Without", consequentCount - count, baskets - antecedentCount),
    createRow("All", consequentCount, baskets),
  );
}

function createMeasureTiles(measures) {
  const tiles = Object.keys(measures).map((name) =>
    createHtml(
      "div",
      {},
      createHtml("dt", {}, MEASURES[name].label),
      createHtml("dd", {}, formatMeasure(measures, name)),
      createHtml("dd", { class: "muted" }, MEASURES[name].definition),
    ),
  );
  return createHtml("dl", { class: "measures" }, tiles);
}

// Step chart of the published confidence, with a gap wherever the rule was not valid.
function createHistoryChart(history, rule) {
  const points = [...history, { time: Date.now(), rule }].map((change) => ({
    time: new Date(change.time).getTime(),
    confidence: change.rule?.confidence,
  }));
  const [left, right, top, bottom] = [44, body.clientWidth - 4, 8, 98];
  const ticks = getPercentTicks(
    points.flatMap(({ confidence }) => confidence ?? []),
    2,
  );
  const scaleX = createScale(getExtent(points.map(({ time }) => time)), [left, right]);
  const scaleY = createScale(getExtent(ticks), [bottom, top]);
  const steps = points.map(({ time, confidence }, index) => {
    const wasValid = points[index - 1]?.confidence !== undefined;
    const horizontal = wasValid ? `H${scaleX(time)}` : "";
    if (confidence === undefined) return horizontal;
    return wasValid ? `${horizontal}V${scaleY(confidence)}` : `M${scaleX(time)} ${scaleY(confidence)}`;
  });
  return createSvg(
    "svg",
    { class: "chart", role: "img", "aria-label": "Confidence over time" },
    ticks.flatMap((confidence) => createGridLine(scaleY(confidence), left, right, formatPercent(confidence))),
    createSvg("path", { class: "history-line", d: steps.join("") }),
    createLabel(left, bottom + 18, formatTime(points[0].time), "start"),
    createLabel(right, bottom + 18, "now", "end"),
  );
}

function createBasketList(title, ids, total) {
  if (!ids) return [];
  const note = total > ids.length ? `and ${formatInteger(total - ids.length)} more` : total ? "" : "None.";
  const noteNode = createHtml("span", { class: "muted" }, note);
  return [createHtml("h3", {}, title), createHtml("p", {}, createChips(ids, "", String), noteNode)];
}

function createHistory({ rule, appeared, history }) {
  if (view.group) return []; // The service has the history of the overall rules only.
  const addedText =
    appeared && `Appeared on ${formatTime(appeared.time)}, in update ${formatInteger(appeared.seq)}.`;
  return [
    createHtml("h3", {}, history.length ? "Confidence over time" : "History"),
    createHtml("p", { class: "muted" }, addedText ?? "This rule was just added or removed."),
    history.length ? createHistoryChart(history, rule) : "",
  ];
}

function renderTitle(rule) {
  titleId = rule.id;
  title.replaceChildren(...createRuleChips(rule));
}

const renderMessage = (text) => body.replaceChildren(createHtml("p", { class: "empty" }, text));

function renderExplanation(response) {
  if (!getOpenId()) return;
  if (!response && view.pair) return renderMessage("This pair is no longer among the recommendations.");
  if (!response) {
    const wasShown = titleId === getOpenId();
    const alternative = view.group ? ", or does not hold in this group" : wasShown ? "" : ", or never did";
    return renderMessage(`No longer holds${alternative}.`);
  }
  const { rule } = response;
  renderTitle(rule);
  body.replaceChildren(
    createSummary(rule),
    createHtml("h3", {}, "Counts"),
    createContingencyTable(rule),
    createHtml("h3", {}, "Measures"),
    createMeasureTiles(response.measures),
    ...(response.history ? createHistory(response) : [createHtml("p", { class: "note" }, PAIR_TEXT)]),
    ...createBasketList("Baskets that support it", response.supporting, rule.count),
    ...createBasketList(
      "Baskets that contradict it",
      response.contradicting,
      rule.antecedent_count - rule.count,
    ),
  );
}

// A pair below the thresholds has no entry in /v1/rules, so its counts come from the list it is in.
async function loadPair(query, id) {
  const lists = getSelectedItems().map((item) => queryRelated(query, item));
  const responses = await Promise.all(view.cart.length ? [queryCart(query), ...lists] : lists);
  const rule = responses
    .flatMap((response) => response.recommendations)
    .find(({ rule }) => rule.id === id)?.rule;
  return rule && { rule, measures: { support: rule.support, confidence: rule.confidence, lift: rule.lift } };
}

async function loadExplanation(query) {
  const { rule, pair } = view;
  if (!rule && !pair) return null;
  const path = `rules/${encodeURIComponent(rule || pair)}`;
  const response = await query(path, { limit: MAX_BASKET_IDS }).catch(ignoreStatus(404));
  return response ?? (pair ? loadPair(query, pair) : null);
}

function renderView() {
  if (!getOpenId()) return dialog.close();
  if (titleId !== getOpenId()) title.replaceChildren("Rule");
  renderMessage("Loading…");
  if (!dialog.open) dialog.showModal();
}

export function openExplanation(rule, isPair = false) {
  const focused = document.activeElement;
  opener = { key: focused.dataset.key, container: focused.parentElement?.closest("[id]") };
  renderTitle(rule);
  updateView({ rule: isPair ? "" : rule.id, pair: isPair ? rule.id : "" });
}

export const explanationPanel = {
  renderView,
  load: loadExplanation,
  render: renderExplanation,
  renderEmpty: () => renderExplanation(null),
  renderError: (error) => renderMessage(error.message),
  hide: () => dialog.close("hidden"), // Keeps the rule in the address, for after the sign-in.
};

dialog.addEventListener("close", () => {
  const wasHidden = dialog.returnValue === "hidden";
  dialog.returnValue = "";
  if (wasHidden || dialog.open) return;
  updateView({ rule: "", pair: "" });
  // The button that opened the dialog may have been replaced, so find it by key.
  const buttons = [...(opener.container?.querySelectorAll("[data-key]") ?? [])];
  (buttons.find((node) => node.dataset.key === opener.key) ?? buttons[0])?.focus({ preventScroll: true });
  opener = {};
});
