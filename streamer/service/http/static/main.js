// The refresh loop and the header. A refresh fetches only the visible data, so the page's work is
// independent of the rule count and the update rate.
//
// A panel's `renderView()` shows `view` at once. `load(query, status, signal)` returns the data for
// `render(data, status)`, which runs when the data changes, or on every refresh if `isTimeDependent`.
// `renderEmpty()` replaces it if the window is empty, and `renderError(error)` if the refresh fails.

import { RequestError, hasToken, removeToken, setToken } from "./api.js";
import { cartPanel } from "./cart.js";
import { changesPanel } from "./changes.js";
import { getElement, setText } from "./dom.js";
import { explanationPanel } from "./explanation.js";
import { filtersPanel } from "./filters.js";
import { graphPanel } from "./graph.js";
import { groupPanel } from "./group.js";
import { itemsPanel } from "./items.js";
import { setLabels } from "./labels.js";
import { scatterPanel } from "./scatter.js";
import { getVersion, loadSnapshot } from "./snapshot.js";
import { renderNotices, renderStatus } from "./status.js";
import { tablePanel } from "./table.js";
import { encodeView, resetView, viewEvents } from "./view.js";

const REFRESH_INTERVAL_MS = 1500; // Rows that move faster than this cannot be read or clicked.
const DEBOUNCE_MS = 150;
const SLOW_RESPONSE_MS = 2500;
const MAX_PAUSED_ATTEMPTS = 5;
const PANELS = [
  groupPanel,
  filtersPanel,
  tablePanel,
  itemsPanel,
  cartPanel,
  changesPanel,
  scatterPanel,
  graphPanel,
  explanationPanel,
];

let isPaused = false;
let isPointerDown = false;
let refreshController = new AbortController();
let refreshTimer;
let rendered = null; // The `snapshot` on display, with its `query` and `key`.

function renderConnection(state, text) {
  getElement("connection").dataset.state = state;
  setText(getElement("connection"), text);
}

function showScreen(name) {
  for (const screen of ["sign-in", "empty-state", "dashboard"]) getElement(screen).hidden = screen !== name;
  getElement("status-tiles").hidden = !["empty-state", "dashboard"].includes(name);
  getElement("sign-out").hidden = !hasToken() || name === "sign-in";
}

function renderSnapshot(snapshot) {
  const { status, data, labels, isConsistent } = snapshot;
  const driftNotice = ["Paused during updates:", "the figures below are from several consecutive updates."];
  renderConnection(isPaused ? "waiting" : "live", isPaused ? "Paused" : "Live");
  renderStatus(status, isPaused && !isConsistent ? [driftNotice] : []);
  showScreen(status.held ? "dashboard" : "empty-state");
  getElement("dashboard").classList.remove("outdated");
  setLabels(labels);
  const query = encodeView();
  const key = isConsistent && [getVersion(status), query, innerWidth].join();
  const hasChanged = !key || key !== rendered?.key;
  rendered = { snapshot, query, key };
  for (const [index, panel] of PANELS.entries()) {
    if (!status.held) panel.renderEmpty?.();
    else if (hasChanged || panel.isTimeDependent) panel.render(data[index], status);
  }
}

function renderError(error) {
  if (rendered) rendered.key = null;
  if (error.status === 401) {
    renderConnection("waiting", "Locked");
    renderNotices([]);
    explanationPanel.hide();
    showScreen("sign-in");
    getElement("token-error").hidden = !hasToken();
    removeToken();
    getElement("token").focus();
    return;
  }
  // The rules of another view would be read as the answer to this one.
  getElement("dashboard").classList.toggle("outdated", rendered?.query !== encodeView());
  for (const panel of PANELS) panel.renderError?.(error);
  const retryAction = ["Retry now", refreshDashboard];
  if (error.status === 400) {
    renderConnection("waiting", "Waiting");
    renderNotices([["This view is invalid:", error.message, ["Reset the view", resetView]]]);
  } else if (error.status) {
    renderConnection("waiting", "Waiting");
    renderNotices([["Service error:", error.message, retryAction]]);
  } else {
    renderConnection("disconnected", "Reconnecting");
    renderNotices([[error.message, "The figures may be out of date. The page keeps trying.", retryAction]]);
  }
}

function scheduleRefresh(delayMs = REFRESH_INTERVAL_MS) {
  refreshTimer = setTimeout(() => (document.hidden ? scheduleRefresh() : refreshDashboard()), delayMs);
}

function cancelRefresh() {
  clearTimeout(refreshTimer);
  refreshController.abort();
  refreshController = new AbortController();
}

// Supersedes any refresh in progress. While paused, it moves every panel to the current update.
async function refreshDashboard() {
  cancelRefresh();
  const { signal } = refreshController;
  const isCurrent = () => !signal.aborted;
  const slowError = new RequestError("The service is not responding yet.");
  const slowTimer = setTimeout(() => isCurrent() && renderError(slowError), SLOW_RESPONSE_MS);
  try {
    let snapshot;
    let attemptCount = 0;
    do snapshot = await loadSnapshot(PANELS, signal);
    while (isCurrent() && isPaused && !snapshot.isConsistent && ++attemptCount < MAX_PAUSED_ATTEMPTS);
    if (!isCurrent()) return;
    // Replacing an element between pointerdown and pointerup would suppress the click event.
    if (isPointerDown && rendered?.query === encodeView()) return scheduleRefresh();
    if (!isPaused) scheduleRefresh();
    renderSnapshot(snapshot);
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    if (!isCurrent()) return;
    renderError(error);
    if (error.status !== 401) scheduleRefresh();
  } finally {
    clearTimeout(slowTimer);
  }
}

function handleViewChange(event) {
  for (const panel of PANELS) panel.renderView?.();
  cancelRefresh();
  scheduleRefresh(event?.detail?.isReplacement ? DEBOUNCE_MS : 0); // Typing replaces the entry.
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

getElement("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(getElement("token").value.trim());
  event.target.reset();
  showScreen(null);
  renderConnection("waiting", "Connecting");
  handleViewChange();
});
getElement("sign-out").addEventListener("click", () => {
  removeToken();
  location.reload(); // Discards everything that the token gave access to.
});
getElement("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  setText(getElement("pause"), isPaused ? "Resume" : "Pause");
  if (!isPaused || !rendered?.key || rendered.query !== encodeView()) return refreshDashboard();
  cancelRefresh();
  renderConnection("waiting", "Paused");
});
getElement("theme").addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((localStorage.getItem("theme") ?? preferred) === "dark" ? "light" : "dark");
});
viewEvents.addEventListener("change", handleViewChange);
addEventListener("resize", () => {
  if (rendered?.key && rendered.query === encodeView()) renderSnapshot(rendered.snapshot);
});
addEventListener("pointerdown", (event) => {
  isPointerDown = Boolean(event.target.closest("[data-key], tr, svg"));
});
for (const eventType of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(eventType, () => (isPointerDown = false));
}

if (localStorage.getItem("theme")) setTheme(localStorage.getItem("theme"));
handleViewChange();
