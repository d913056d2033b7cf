// Renders /v1/status: the tiles, the notices and the empty state.

import { hasToken } from "./api.js";
import { getElement, createHtml, setText } from "./dom.js";
import { formatCount, formatDuration, formatPercent, formatInteger } from "./format.js";

function renderTile(id, value, note) {
  setText(getElement(id), value);
  setText(getElement(`${id}-note`), note);
  getElement(`${id}-note`).title = note;
}

function formatWindowNote({ window, span, held, baskets }) {
  if (held > baskets) return `baskets; ${formatInteger(held - baskets)} more ignored for length`;
  if (window === null) return "baskets, with no expiry";
  if (typeof window === "number") return `of ${formatInteger(window)} baskets`;
  const seconds = span ? (Date.parse(span[1]) - Date.parse(span[0])) / 1000 : 0;
  return `baskets, ${formatDuration(seconds)} of ${window}`;
}

// A notice is [title, text], or [title, text, [buttonText, onclick]].
export function renderNotices(notices) {
  const createAction = ([text, onclick]) =>
    createHtml("button", { type: "button", onclick: () => onclick() }, text);
  const nodes = notices.map(([title, text, action]) =>
    createHtml(
      "p",
      { class: "notice" },
      createHtml("strong", {}, title),
      ` ${text} `,
      action ? createAction(action) : [],
    ),
  );
  const container = getElement("notices");
  if (container.textContent !== nodes.map((node) => node.textContent).join("")) {
    container.replaceChildren(...nodes);
  }
}

function renderEmptyState() {
  const url = new URL(".", location).href.replace(/\/$/, "");
  // Without other baskets, tea would not make jam more likely, and the rules would have a lift of 1.
  const baskets = [...Array(5).fill('"tea", "jam"'), '"coffee"', '"coffee", "cake"'];
  const events = baskets.map((items, index) => `{"id": "o-${index + 1}", "items": [${items}]}`);
  const token = hasToken() ? ' -H "Authorization: Bearer $STREAMER_TOKEN"' : "";
  const command = `curl ${url}/v1/events${token} --json '[\n  ${events.join(",\n  ")}\n]'`;
  setText(getElement("curl-example"), command);
  setText(getElement("feed-example"), `streamer feed FILE --url ${url}`);
}

export function renderStatus(status, extraNotices) {
  const { baskets, events, kafka, limited, min_count: threshold } = status;
  renderTile("window", formatInteger(baskets), formatWindowNote(status));
  renderTile("rule-count", formatInteger(status.rules), `from ${formatCount(status.itemsets, "itemset")}`);
  const support = baskets >= threshold ? `, ${formatPercent(threshold / baskets)} of all` : "";
  renderTile("threshold", formatInteger(threshold), limited ? "limited by the budget" : `baskets${support}`);
  getElement("threshold").classList.toggle("limited", limited);
  renderTile("rate", formatInteger(status.events_per_second), `${formatInteger(events)} since the start`);
  if (!kafka) renderTile("lag", formatInteger(status.queued_events), "events waiting");
  else renderTile("lag", kafka.lag === null ? "–" : formatInteger(kafka.lag), "records behind Kafka");
  renderTile("strategy", status.strategy ?? "–", status.reason ?? "no update yet");

  const notices = [
    ["Events are rejected:", status.problem],
    ["Kafka input is paused:", kafka?.paused],
    ["Kafka is failing:", kafka?.problem],
    [limited ? "Limited:" : "No rules yet:", status.held && status.advice],
    ...extraNotices,
  ];
  renderNotices(notices.filter(([, text]) => text));
  if (!status.held) renderEmptyState();
}
