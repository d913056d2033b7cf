// API requests. URLs are relative, so the page also works under a proxy's path prefix.

import { encodeQuery } from "./view.js";

const REQUEST_TIMEOUT_MS = 20_000;
// Services behind one proxy share an origin, and must not receive each other's tokens.
const TOKEN_KEY = `token:${location.pathname}`;

// `status` is undefined unless the service itself sent the error.
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);
export const removeToken = () => sessionStorage.removeItem(TOKEN_KEY);

async function fetchBody(path, parameters, readBody, { timeoutMs = REQUEST_TIMEOUT_MS, signal } = {}) {
  let response;
  let body;
  try {
    response = await fetch(`v1/${path}?${encodeQuery(parameters)}`, {
      headers: hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` } : {},
      cache: "no-store", // Otherwise a retry waits for the cache lock of the request that hangs.
      signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), signal].filter(Boolean)),
    });
    if (response.ok) return await readBody(response);
    body = await response.json();
  } catch {
    // A network error, a timeout, or a proxy's page in place of JSON.
  }
  if (typeof body?.error === "string") throw new RequestError(body.error, response.status);
  const statusText = response && !response.ok ? ` (HTTP ${response.status})` : "";
  throw new RequestError(`The service does not respond${statusText}.`);
}

export const fetchJson = (path, parameters, options) =>
  fetchBody(path, parameters, (response) => response.json(), options);

export const fetchBlob = (path, parameters, options) =>
  fetchBody(path, parameters, (response) => response.blob(), options);

// Returns a rejection handler that converts the HTTP status `status` to null.
export const ignoreStatus = (status) => (error) => {
  if (error.status !== status) throw error;
  return null;
};
