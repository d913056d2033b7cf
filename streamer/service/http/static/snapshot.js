// Loads the status and the data of all panels together, so that they are rendered as one state.

import { fetchJson } from "./api.js";
import { encodeQuery, view } from "./view.js";

let previous = { version: null, responses: new Map() };

export const getVersion = ({ generation, seq }) => `${generation}:${seq}`;

// Each panel's `load` gets a `query(path, parameters)` that adds the selected group,
// and reuses the previous snapshot's response if the version is the same.
export async function loadSnapshot(panels, signal) {
  const { group } = view;
  const status = await fetchJson("status", {}, { signal });
  const version = getVersion(status);
  const cache = previous.version === version ? previous.responses : new Map();
  const responses = new Map();
  async function query(path, parameters) {
    const key = `${path}?${encodeQuery({ ...parameters, group })}`;
    responses.set(key, cache.get(key) ?? (await fetchJson(path, { ...parameters, group }, { signal })));
    return responses.get(key);
  }
  const loadPanel = (panel) => panel.load?.(query, status, signal);
  const data = status.held ? await Promise.all(panels.map(loadPanel)) : [];
  previous = { version, responses };
  const bodies = [...responses.values()];
  return {
    status,
    data,
    labels: [...bodies, ...data].flatMap((body) => Object.entries(body?.labels ?? {})),
    isConsistent: bodies.every((body) => getVersion(body) === version),
  };
}
