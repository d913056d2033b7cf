// Scatter plot of support against confidence, coloured by lift. Rules with equal coordinates share
// one point, and selecting several rules lists them below the chart.

import { createGridLine, createLabel, createScale, getExtent, getLogTicks, getPercentTicks } from "./axes.js";
import {
  createButton,
  createHtml,
  createRuleChips,
  createSvg,
  createSvgButton,
  getElement,
  replaceKeepingFocus,
  setText,
} from "./dom.js";
import { openExplanation } from "./explanation.js";
import { queryRules } from "./filters.js";
import {
  MEASURES,
  formatCount,
  formatInteger,
  formatMeasure,
  formatPercent,
  formatRuleSummary,
} from "./format.js";

const MAX_RULES = 1000;
const TICK_PIXELS = 56;
const MOUSE_RADIUS = 7;
const TOUCH_RADIUS = 16;

const chart = getElement("scatter");
let points = [];
let isSample = false;
let selectedIds = new Set();

function renderSelection() {
  const rules = points.flatMap((point) => point.rules).filter(({ id }) => selectedIds.has(id));
  const createEntry = (rule) =>
    createHtml(
      "li",
      {},
      createButton(rule.id, () => openExplanation(rule), createRuleChips(rule)),
      createHtml("span", { class: "muted" }, `lift ${formatMeasure(rule, "lift")}`),
    );
  replaceKeepingFocus(getElement("scatter-selection"), rules.map(createEntry));
  setText(
    getElement("scatter-selection-note"),
    rules.length ? `${formatCount(rules.length, "rule")} here${isSample ? ", of those drawn" : ""}:` : "",
  );
}

function selectRules(rules) {
  selectedIds = new Set(rules.length > 1 ? rules.map(({ id }) => id) : []);
  renderSelection();
  if (rules.length === 1) openExplanation(rules[0]);
  else getElement("scatter-selection").querySelector("button")?.focus();
}

function createPoint({ x, y, rules }, index, scaleColor) {
  const [rule] = rules;
  const label =
    rules.length === 1
      ? formatRuleSummary(rule)
      : `${rules.length} rules: support ${formatMeasure(rule, "support")}, confidence ${formatMeasure(rule, "confidence")}`;
  const radius = (points.length > 300 ? 3 : 4.5) + Math.min(6, Math.log2(rules.length));
  const attributes = {
    class: "point",
    tabindex: index ? -1 : 0, // One tab stop; the arrow keys reach the other points.
    "--lift-percent": `${Math.round(scaleColor(Math.max(...rules.map(({ lift }) => lift))))}%`,
  };
  const circle = createSvg("circle", { cx: x, cy: y, r: radius });
  // The chart handles clicks on behalf of its points, to include the nearby ones.
  const handleActivation = (event) => event.type === "keydown" && selectRules(rules);
  return createSvgButton(rule.id, label, handleActivation, attributes, circle);
}

function createChartNodes(rules) {
  const [left, right, top, bottom] = [62, chart.clientWidth - 18, 14, chart.clientHeight - 42];
  const [minSupport, maxSupport] = getExtent(rules.map((rule) => rule.support));
  const supportRange = [minSupport / 1.15, maxSupport * 1.15];
  const yTicks = getPercentTicks(
    rules.map((rule) => rule.confidence),
    6,
  );
  const liftRange = getExtent(rules.map((rule) => rule.lift));
  const scaleX = createScale(supportRange, [left, right], Math.log);
  const scaleY = createScale(getExtent(yTicks), [bottom, top]);
  const scaleColor = createScale(liftRange, [0, 100], Math.log);
  points = [...Map.groupBy(rules, (rule) => `${rule.count}/${rule.antecedent_count}`).values()]
    .map((rules) => ({ x: scaleX(rules[0].support), y: scaleY(rules[0].confidence), rules }))
    .sort((a, b) => a.x - b.x || b.y - a.y);
  setText(getElement("min-lift"), MEASURES.lift.format(liftRange[0]));
  setText(getElement("max-lift"), MEASURES.lift.format(liftRange[1]));

  const logTicks = getLogTicks(...supportRange);
  const tickStride = Math.ceil((logTicks.length * TICK_PIXELS) / (right - left));
  const xTicks =
    logTicks.length > 1 ? logTicks.filter((_, index) => index % tickStride === 0) : [minSupport, maxSupport];
  const yTitle = createLabel(-(top + bottom) / 2, 12, "Confidence");
  yTitle.setAttribute("transform", "rotate(-90)");
  return [
    ...yTicks.flatMap((tick) => createGridLine(scaleY(tick), left, right, formatPercent(tick))),
    ...xTicks.flatMap((tick) => [
      createSvg("line", { class: "grid", x1: scaleX(tick), x2: scaleX(tick), y1: top, y2: bottom }),
      createLabel(scaleX(tick), bottom + 19, formatPercent(tick)),
    ]),
    createLabel((left + right) / 2, bottom + 37, "Support, on a log scale"),
    yTitle,
    ...points.map((point, index) => createPoint(point, index, scaleColor)),
  ];
}

function renderScatter({ rules, total }) {
  [points, isSample] = [[], total > rules.length];
  replaceKeepingFocus(chart, rules.length ? createChartNodes(rules) : []);
  const note = `${formatCount(rules.length, "rule")} at ${formatCount(points.length, "point")}`;
  const omitted = total > rules.length ? `${formatInteger(total - rules.length)}, at random` : "none";
  setText(getElement("scatter-note"), `${note}. Left out: ${omitted}.`);
  getElement("scatter-legend").hidden = !rules.length;
  renderSelection();
}

export const scatterPanel = {
  // Ids are hashes, so the first MAX_RULES by id are a uniform sample, stable across updates.
  load: (query) => queryRules(query, { sort: "id", limit: MAX_RULES }),
  render: renderScatter,
};

chart.addEventListener("click", (event) => {
  const { left, top } = chart.getBoundingClientRect();
  const radius = event.pointerType === "touch" ? TOUCH_RADIUS : MOUSE_RADIUS;
  const targetId = event.target.closest(".point")?.dataset.key;
  const isSelected = ({ x, y, rules }) =>
    rules[0].id === targetId || Math.hypot(left + x - event.clientX, top + y - event.clientY) <= radius;
  selectRules(points.filter(isSelected).flatMap((point) => point.rules));
});
chart.addEventListener("keydown", (event) => {
  const nodes = [...chart.querySelectorAll(".point")];
  const index = nodes.indexOf(event.target);
  const [previous, next] = [index - 1, index + 1];
  const indexByKey = {
    ArrowLeft: previous,
    ArrowDown: previous,
    ArrowRight: next,
    ArrowUp: next,
    Home: 0,
    End: nodes.length - 1,
  };
  if (!(event.key in indexByKey)) return;
  event.preventDefault();
  nodes[indexByKey[event.key]]?.focus();
});
