// Page navigation for a list whose page number is a field of `view`.

import { createHtml, setText } from "./dom.js";
import { formatInteger } from "./format.js";
import { updateView, view } from "./view.js";

// Appends the controls to `container`, and returns a function `renderPager(total, pageSize)`.
export function attachPager(container, field, label) {
  let pageCount = 1;
  const setPage = (page, shouldReplace) =>
    updateView({ [field]: Math.min(pageCount, Math.max(1, Math.trunc(page) || 1)) }, shouldReplace);
  const createStepButton = (text, step) =>
    createHtml("button", { type: "button", onclick: () => setPage(view[field] + step) }, text);
  const range = createHtml("p", { class: "page-range" });
  const [previous, next] = [createStepButton("Previous", -1), createStepButton("Next", 1)];
  const input = createHtml("input", { type: "number", min: 1, "aria-label": label });
  const pageCountText = createHtml("span");
  let renderedPage;
  input.addEventListener("change", () => {
    setPage(input.valueAsNumber);
    input.value = view[field];
  });
  container.prepend(range);
  container.append(createHtml("div", { class: "page-steps" }, previous, input, pageCountText, next));

  return (total, pageSize) => {
    pageCount = Math.max(1, Math.ceil(total / pageSize));
    setPage(view[field], true); // The list may have become shorter.
    const page = view[field];
    const [first, last] = [(page - 1) * pageSize + 1, Math.min(total, page * pageSize)].map(formatInteger);
    setText(range, total ? `${first}–${last} of ${formatInteger(total)}` : "");
    setText(pageCountText, `of ${formatInteger(pageCount)}`);
    if (page !== renderedPage) input.value = renderedPage = page; // A refresh must not undo typing.
    input.max = pageCount;
    // `disabled` would remove the keyboard focus on the last page.
    previous.ariaDisabled = page === 1;
    next.ariaDisabled = page === pageCount;
  };
}
