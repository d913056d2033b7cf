// The group selector, and the comparison of the selected group with the rest.

import { fetchJson } from "./api.js";
import { attachCombobox, searchGroups } from "./combobox.js";
import { createHtml, createRemovableChips, createRuleChips, getElement, setText } from "./dom.js";
import { formatCount, formatInteger, formatMeasure } from "./format.js";
import { attachPager } from "./pager.js";
import { getVersion } from "./snapshot.js";
import { updateView, view } from "./view.js";

const PAGE_SIZE = 5;
const COMPARISON_TIMEOUT_MS = 120_000;
// A comparison mines both sides, so the page waits this multiple of its duration before the next.
const IDLE_RATIO = 4;

const renderPager = attachPager(getElement("comparison-pages"), "comparison_page", "Page of differences");
let latestRequest = {};

const setGroup = (group) => updateView({ group, page: 1, comparison_page: 1 });

function renderDifferences({ rules = [], total = 0, labels = {} }, note) {
  const getName = (item) => (Object.hasOwn(labels, item) ? labels[item] : item);
  const createCell = (counts) =>
    createHtml(
      "td",
      {},
      formatMeasure(counts, "confidence"),
      createHtml(
        "span",
        { class: "reason" },
        `${formatInteger(counts.count)} of ${formatInteger(counts.antecedent_count)}`,
      ),
    );
  const createRow = (rule) =>
    createHtml(
      "tr",
      {},
      createHtml("td", {}, createRuleChips(rule, getName)),
      createCell(rule.a),
      createCell(rule.b),
    );
  getElement("differences").replaceChildren(...rules.map(createRow));
  getElement("comparison-table").hidden = !total;
  setText(getElement("comparison-note"), note);
}

// Runs outside the snapshot, so that a slow comparison delays no other panel.
async function refreshComparison(status) {
  const [key, version] = [JSON.stringify([view.group, view.comparison_page]), getVersion(status)];
  if (key !== latestRequest.key) renderDifferences({}, "Comparing…");
  else if (version === latestRequest.version || performance.now() < latestRequest.nextTime) return;
  const request = (latestRequest = { key, version, nextTime: Infinity });
  const startTime = performance.now();
  const parameters = { group: view.group, limit: PAGE_SIZE, offset: (view.comparison_page - 1) * PAGE_SIZE };
  const response = await fetchJson("compare", parameters, { timeoutMs: COMPARISON_TIMEOUT_MS }).catch(
    (error) => ({ error }),
  );
  if (request !== latestRequest) return;
  request.nextTime = performance.now() + IDLE_RATIO * (performance.now() - startTime);
  if (response.error?.status === 403) return renderDifferences({}, "A comparison needs the full token.");
  if (response.error) {
    request.version = null;
    return renderDifferences({}, `The comparison failed. ${response.error.message}`);
  }
  const { total, tested, seq } = response;
  const summary = `${total ? formatInteger(total) : "None"} of ${formatCount(tested, "rule")}`;
  renderDifferences(
    response,
    `${summary} differ significantly in confidence, as of update ${formatInteger(seq)}.`,
  );
  renderPager(total, PAGE_SIZE);
}

function renderGroup(page, status) {
  getElement("groups").hidden = !status.settings.group_by;
  setText(getElement("group-field"), `Group (${status.settings.group_by})`);
  getElement("comparison").hidden = !page?.baskets;
  const summary = page
    ? `${formatCount(page.baskets, "basket")} and ${formatCount(page.total, "rule")}, at a threshold of ` +
      `${formatInteger(page.min_count)}${page.limited ? ", limited by the budget" : ""}. The panels below show this group.`
    : "All baskets. Choose a group to see its own rules, and how it differs from the rest.";
  setText(getElement("group-note"), summary);
  if (page) refreshComparison(status);
  else latestRequest = {};
}

export const groupPanel = {
  isTimeDependent: true,
  renderView() {
    const chips = createRemovableChips(view.group ? [view.group] : [], () => setGroup(""), String);
    getElement("group-chips").replaceChildren(...chips);
  },
  load: (query) => (view.group ? query("rules", { limit: 0 }) : null),
  render: renderGroup,
};

attachCombobox(getElement("group-input"), searchGroups, setGroup);
