// Chart scales and axes, in the pixel coordinates of the SVG element.

import { createSvg } from "./dom.js";

export const getExtent = (values) => [Math.min(...values), Math.max(...values)];

export const createScale =
  ([low, high], [from, to], transform = (value) => value) =>
  (value) =>
    low === high
      ? (from + to) / 2
      : from + ((to - from) * (transform(value) - transform(low))) / (transform(high) - transform(low));

// Values of 1, 2 or 5 times a power of ten in [low, high].
export function getLogTicks(low, high) {
  const values = [];
  for (let exponent = Math.floor(Math.log10(low)); 10 ** exponent <= high; exponent++) {
    values.push(...[1, 2, 5].map((step) => step * 10 ** exponent));
  }
  return values.filter((value) => low <= value && value <= high);
}

// About `tickCount` evenly spaced ticks that enclose `ratios`.
export function getPercentTicks(ratios, tickCount) {
  const [low, high] = getExtent(ratios.map((ratio) => ratio * 100));
  const step = [1, 2, 5, 10, 20].find((step) => (high - low) / step <= tickCount) ?? 50;
  const last = Math.max(1, Math.ceil(high / step));
  const first = Math.min(last - 1, Math.floor(low / step));
  return Array.from({ length: last - first + 1 }, (_, tick) => ((first + tick) * step) / 100);
}

export const createLabel = (x, y, text, anchor = "middle") =>
  createSvg("text", { x, y, "text-anchor": anchor }, text);

export const createGridLine = (y, left, right, text) => [
  createSvg("line", { class: "grid", x1: left, x2: right, y1: y, y2: y }),
  createLabel(left - 7, y + 4, text, "end"),
];
