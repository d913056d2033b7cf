// The paginated rule table and its export.

import { fetchBlob } from "./api.js";
import {
  createButton,
  createHtml,
  createRuleChips,
  getElement,
  replaceKeepingFocus,
  setText,
} from "./dom.js";
import { openExplanation } from "./explanation.js";
import { getFilterError, getFilters, queryRules } from "./filters.js";
import { MEASURES, formatMeasure, formatPercent } from "./format.js";
import { attachPager } from "./pager.js";
import { PAGE_SIZES, encodeQuery, updateView, view } from "./view.js";

const DEFAULT_COLUMNS = ["count", "support", "confidence", "lift"];
const EXPORT_TIMEOUT_MS = 600_000;

const renderPager = attachPager(getElement("rule-pages"), "page", "Page");

const getSortParameters = () => ({
  sort: view.sort,
  order: (view.sort === "p_value") === view.reverse ? "desc" : "asc",
  measures: true,
});
const setSort = (sort, reverse) => updateView({ sort, reverse, page: 1 });

function getEmptyText(advice, { settings }) {
  if (getFilterError()) return "Correct the filter to see the rules.";
  if (encodeQuery(getFilters())) {
    const minConfidence = formatPercent(settings.min_confidence);
    return `No rule passes these filters. The service keeps rules with a confidence of at least ${minConfidence}.`;
  }
  return view.group && advice ? `No rule holds in this group: ${advice}` : "No rule holds yet.";
}

function renderTable({ rules, total, advice }, status) {
  const { sort, order } = getSortParameters();
  const columns = [...new Set([...DEFAULT_COLUMNS, sort])];
  // A narrow viewport shows only two measure columns.
  const primaryColumns = sort === "confidence" ? [sort, "lift"] : [sort, "confidence"];
  const getClassName = (name) => (primaryColumns.includes(name) ? name : `${name} secondary`);
  const createHeader = (name) =>
    createHtml(
      "th",
      {
        class: getClassName(name),
        title: MEASURES[name].definition,
        "aria-sort": name === sort ? `${order}ending` : undefined,
      },
      createButton(name, () => setSort(name, name === sort && !view.reverse), MEASURES[name].label),
    );
  const createRow = (rule) =>
    createHtml(
      "tr",
      { onclick: () => openExplanation(rule), "--confidence-percent": `${rule.confidence * 100}%` },
      createHtml("td", {}, createButton(rule.id, null, createRuleChips(rule))),
      columns.map((name) => createHtml("td", { class: getClassName(name) }, formatMeasure(rule, name))),
    );
  const headers = [createHtml("th", {}, "If → then"), ...columns.map(createHeader)];
  replaceKeepingFocus(getElement("rule-columns"), headers);
  replaceKeepingFocus(getElement("rule-rows"), rules.map(createRow));
  getElement("no-rules").hidden = total > 0;
  setText(getElement("no-rules"), getEmptyText(advice, status));
  renderPager(total, view.size);
}

export const tablePanel = {
  renderView() {
    getElement("sort").value = view.sort;
    getElement("page-size").value = view.size;
    getElement("export").disabled = Boolean(getFilterError());
  },
  load: (query) =>
    queryRules(query, { ...getSortParameters(), offset: (view.page - 1) * view.size, limit: view.size }),
  render: renderTable,
};

// A plain link could not send the token.
async function exportRules() {
  const parameters = { ...getFilters(), ...getSortParameters(), group: view.group, format: "csv" };
  setText(getElement("export-status"), "Exporting…");
  try {
    const href = URL.createObjectURL(await fetchBlob("rules", parameters, { timeoutMs: EXPORT_TIMEOUT_MS }));
    createHtml("a", { href, download: "rules.csv" }).click();
    URL.revokeObjectURL(href);
    setText(getElement("export-status"), "");
  } catch (error) {
    setText(getElement("export-status"), `The export failed. ${error.message}`);
  }
}

for (const [value, { label, definition }] of Object.entries(MEASURES)) {
  getElement("sort").append(createHtml("option", { value }, label));
  getElement("definitions").append(createHtml("dt", {}, label), createHtml("dd", {}, definition));
}
getElement("page-size").append(...PAGE_SIZES.map((value) => createHtml("option", { value }, value)));
getElement("sort").addEventListener("change", ({ target }) => setSort(target.value, false));
getElement("page-size").addEventListener("change", ({ target }) =>
  updateView({ size: +target.value, page: 1 }),
);
getElement("export").addEventListener("click", exportRules);
