// Text inputs with completion. A `datalist` would filter the options again, and by accents too.

import { fetchJson } from "./api.js";
import { createHtml } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { view } from "./view.js";

const MAX_OPTIONS = 8;
const MAX_PAGE_SIZE = 10_000;
const DEBOUNCE_MS = 120;
const REQUEST_OPTIONS = { timeoutMs: 5000 };

const collator = new Intl.Collator("en", { sensitivity: "base" });

export async function searchItems(search, limit) {
  const { items, total } = await fetchJson("items", { search, limit, group: view.group }, REQUEST_OPTIONS);
  return { total, options: items.map(({ item, label, count }) => ({ value: item, label, count })) };
}

export async function searchGroups(search, limit) {
  const { groups, total } = await fetchJson("groups", { search, limit }, REQUEST_OPTIONS);
  return { total, options: groups.map(({ group, baskets }) => ({ value: group, count: baskets })) };
}

// Returns the value that equals `text`, else one whose text or label equals it apart from case and
// accents, else `text`. The panel that receives an unknown value reports it.
async function resolveText(text, searchOptions) {
  const { options } = await searchOptions(text, MAX_PAGE_SIZE).catch(() => ({ options: [] }));
  const isEquivalent = ({ value, label }) =>
    [value, label ?? value].some((name) => !collator.compare(name, text));
  return (options.find(({ value }) => value === text) ?? options.find(isEquivalent))?.value ?? text;
}

// Calls `onSelect(value)` for a chosen option or submitted text. Returns the function that submits.
export function attachCombobox(input, searchOptions, onSelect) {
  const listbox = createHtml("ul", { id: `${input.id}-options`, role: "listbox", hidden: "" });
  let options = [];
  let activeIndex = -1;
  let latestRequestId = 0;
  let debounceTimer;

  function setActiveIndex(index) {
    activeIndex = index;
    const nodes = [...listbox.querySelectorAll("[role=option]")];
    for (const node of nodes) node.ariaSelected = node === nodes[index];
    input.setAttribute("aria-activedescendant", nodes[index]?.id ?? "");
  }

  function closeListbox() {
    clearTimeout(debounceTimer);
    latestRequestId++;
    options = [];
    listbox.hidden = true;
    input.ariaExpanded = false;
    setActiveIndex(-1);
  }

  const createOption = ({ value, label, count }, index) =>
    createHtml(
      "li",
      { id: `${listbox.id}-${index}`, role: "option", onclick: () => submitValue(value) },
      createHtml("bdi", {}, label ? `${label} (${value})` : value),
      createHtml("span", { class: "muted" }, count === null ? "" : formatCount(count, "basket")),
    );

  async function openListbox() {
    const requestId = ++latestRequestId;
    const page = await searchOptions(input.value.trim(), MAX_OPTIONS).catch((error) => ({ error }));
    if (requestId !== latestRequestId) return;
    options = page.options ?? [];
    const omittedCount = page.total - options.length;
    const note = page.error?.message ?? (omittedCount ? `${formatInteger(omittedCount)} more` : "No match");
    listbox.replaceChildren(...options.map(createOption));
    if (omittedCount || !options.length)
      listbox.append(createHtml("li", { class: "muted", role: "none" }, note));
    listbox.hidden = false;
    input.ariaExpanded = true;
    setActiveIndex(-1);
  }

  async function submitValue(value = options[activeIndex]?.value) {
    const text = input.value.trim();
    input.value = "";
    closeListbox();
    if (value ?? text) onSelect(value ?? (await resolveText(text, searchOptions)));
  }

  input.role = "combobox";
  input.ariaAutoComplete = "list";
  input.setAttribute("aria-controls", listbox.id);
  input.after(listbox);
  closeListbox();
  listbox.addEventListener("mousedown", (event) => event.preventDefault()); // Keeps the input's focus.
  input.addEventListener("click", openListbox);
  input.addEventListener("blur", closeListbox);
  input.addEventListener("input", () => {
    setActiveIndex(-1);
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(openListbox, DEBOUNCE_MS);
  });
  input.addEventListener("keydown", (event) => {
    if (event.isComposing || !["Enter", "Escape", "ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") submitValue();
    else if (event.key === "Escape") closeListbox();
    else if (!options.length) openListbox();
    else if (event.key === "ArrowDown") setActiveIndex((activeIndex + 1) % options.length);
    else setActiveIndex((activeIndex > 0 ? activeIndex : options.length) - 1);
  });
  return () => submitValue();
}
