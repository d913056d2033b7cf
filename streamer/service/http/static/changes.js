// The lists of recently added and removed rules.

import { fetchJson } from "./api.js";
import {
  createButton,
  createHtml,
  createRuleChips,
  getElement,
  replaceKeepingFocus,
  setText,
} from "./dom.js";
import { openExplanation } from "./explanation.js";
import { formatCount, formatDuration, formatInteger } from "./format.js";
import { view } from "./view.js";

const MAX_CHANGES = 30;

function createChangeEntry({ rule, seq, seconds_ago: ageSeconds }) {
  return createHtml(
    "li",
    {},
    createButton(`${seq}:${rule.id}`, () => openExplanation(rule), createRuleChips(rule)),
    createHtml("span", { class: "muted" }, ageSeconds < 2 ? "now" : `${formatDuration(ageSeconds)} ago`),
  );
}

function renderList(name, changes, total) {
  const entries = changes.map(createChangeEntry);
  if (total > changes.length) {
    entries.push(createHtml("li", { class: "muted" }, `and ${formatInteger(total - changes.length)} more`));
  }
  replaceKeepingFocus(getElement(name), entries);
  const note = total
    ? `${formatCount(changes[0].total, "rule")} at once, ${formatInteger(total)} since the start`
    : "";
  setText(getElement(`${name}-note`), note);
}

export const changesPanel = {
  isTimeDependent: true,
  // The service tracks the changes of the overall rules only.
  load: (query, status, signal) =>
    view.group ? null : fetchJson("changes", { limit: MAX_CHANGES }, { signal }),
  render(response) {
    for (const name of ["gained", "lost"]) {
      getElement(name).closest(".card").hidden = !response;
      if (response) renderList(name, response[name], response[`${name}_total`]);
    }
  },
};
