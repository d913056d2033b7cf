// The catalog's labels of the displayed items.

let labels = new Map();

export const getLabel = (item) => labels.get(item) ?? item;

export function setLabels(entries) {
  labels = new Map(entries);
}
