// The rules with the highest lift, as lines from a column of antecedents to one of consequents.
// A → B and B → A are therefore separate lines, and long names can wrap.

import { createLabel, createScale, getExtent } from "./axes.js";
import {
  createButton,
  createChips,
  createSvg,
  createSvgButton,
  getElement,
  replaceKeepingFocus,
  setText,
} from "./dom.js";
import { openExplanation } from "./explanation.js";
import { queryRules, selectItems } from "./filters.js";
import { formatCount, formatInteger, formatRuleSummary } from "./format.js";

const MAX_LINKS = 16;
const MAX_ROWS = 10;
const HANDLE_RADIUS = 10;
const HANDLE_POSITIONS = [0.5, 0.32, 0.68, 0.14, 0.86]; // Fractions of a line's length.
const SIDES = ["antecedent", "consequent"];

const getSideKeys = (rules, side) => [...new Set(rules.map((rule) => JSON.stringify(rule[side])))];

// Returns the longest prefix of `rules` that fits, so that no omitted rule is stronger than a drawn one.
function selectLinks(rules) {
  const exceedsRows = (_, index) =>
    SIDES.some((side) => getSideKeys(rules.slice(0, index + 1), side).length > MAX_ROWS);
  const overflowIndex = rules.findIndex(exceedsRows);
  return overflowIndex < 0 ? rules : rules.slice(0, overflowIndex);
}

// Renders one column, and returns its nodes by side key.
function renderColumn(links, side) {
  const createNode = (key) =>
    createButton(key, () => selectItems(JSON.parse(key)), createChips(JSON.parse(key), side));
  const nodes = new Map(getSideKeys(links, side).map((key) => [key, createNode(key)]));
  replaceKeepingFocus(getElement(`graph-${side}s`), [...nodes.values()]);
  return nodes;
}

// Returns the first candidate that overlaps no earlier handle, or else the one that overlaps least.
function selectHandlePosition(candidates, handles) {
  const getClearance = ({ x, y }) =>
    Math.min(2 * HANDLE_RADIUS + 2, ...handles.map((handle) => Math.hypot(handle.x - x, handle.y - y)));
  return candidates.reduce((best, candidate) =>
    getClearance(candidate) > getClearance(best) ? candidate : best,
  );
}

function renderGraph({ rules, total, longerCount }) {
  const links = selectLinks(rules);
  const omitted = [
    total > links.length && `${formatInteger(total - links.length)} with no higher lift`,
    longerCount && `${formatInteger(longerCount)} with more than two items`,
  ].filter(Boolean);
  const note = `${formatCount(links.length, "rule")}, ranked by lift. Left out: ${omitted.join(", ") || "none"}.`;
  setText(getElement("graph-note"), note);

  const columns = SIDES.map((side) => renderColumn(links, side));
  const chart = getElement("graph-links");
  const { top, width } = chart.getBoundingClientRect();
  const scaleStrokeWidth = createScale(getExtent(links.map((rule) => rule.lift)), [1.2, 4], Math.log);
  const [lines, handles, positions] = [[], [], []];
  for (const [index, rule] of links.entries()) {
    const [y1, y2] = SIDES.map((side, column) => {
      const box = columns[column].get(JSON.stringify(rule[side])).getBoundingClientRect();
      return box.top + box.height / 2 - top;
    });
    const candidates = HANDLE_POSITIONS.map((fraction) => ({
      x: fraction * width,
      y: y1 + fraction * (y2 - y1),
    }));
    const { x, y } = selectHandlePosition(candidates, positions);
    const onclick = () => openExplanation(rule);
    const circle = createSvg("circle", { cx: x, cy: y, r: HANDLE_RADIUS });
    positions.push({ x, y });
    lines.push(
      createSvg("line", {
        class: "edge",
        x1: 0,
        y1,
        x2: width,
        y2,
        "stroke-width": scaleStrokeWidth(rule.lift),
        onclick,
      }),
    );
    handles.push(
      createSvgButton(
        rule.id,
        formatRuleSummary(rule),
        onclick,
        { class: "link" },
        circle,
        createLabel(x, y + 4, index + 1),
      ),
    );
  }
  replaceKeepingFocus(chart, [...lines, ...handles]);
}

// Longer rules mostly repeat their pairs, so they are drawn only if there are no two-item rules.
async function loadGraph(query) {
  const parameters = { sort: "lift", limit: MAX_LINKS };
  const [pairPage, page] = await Promise.all([
    queryRules(query, { ...parameters, max_length: 2 }),
    queryRules(query, parameters),
  ]);
  return pairPage.total ? { ...pairPage, longerCount: Math.max(0, page.total - pairPage.total) } : page;
}

export const graphPanel = { load: loadGraph, render: renderGraph };
