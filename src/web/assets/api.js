// HTTP client for the server's JSON API. The types are generated from schemas/openapi.json.

/** @typedef {import("openapi").components["schemas"]} Schemas */
/** @typedef {import("openapi").paths} Paths */
/** @typedef {Record<string, string | number | null | undefined>} Parameters */
/**
 * @template {keyof Paths} P
 * @template {"get" | "post"} M
 * @typedef {Paths[P][M] extends {responses: {200: {content: {"application/json": infer R}}}} ? R : never} ResponseBody
 */
/**
 * @template {keyof Paths} P
 * @typedef {Paths[P]["post"] extends {requestBody: {content: {"application/json": infer B}}} ? B : never} RequestBody
 */

/** Moves the `token` query parameter to local storage, so that a copied URL or a screenshot does not leak it. */
export function storeTokenFromUrl() {
  const url = new URL(location.href);
  const token = url.searchParams.get("token");
  if (token) {
    localStorage.setItem("token", token);
    url.searchParams.delete("token");
    history.replaceState(null, "", url);
  }
}

/**
 * Substitutes `parameters` for the `{name}` placeholders in `path`, and appends the rest as the query string.
 * @param {string} path
 * @param {Parameters} parameters
 */
export function buildUrl(path, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (path.includes(`{${name}}`)) path = path.replace(`{${name}}`, encodeURIComponent(String(value)));
    else if (value !== null && value !== undefined) query.set(name, String(value));
  }
  return query.size ? `${path}?${query}` : path;
}

/**
 * Parses `json`. Integers above `Number.MAX_SAFE_INTEGER` keep their digits if the browser has `JSON.rawJSON`.
 * @param {string} json
 */
function parseJson(json) {
  const rawJson = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON).rawJSON;
  return JSON.parse(json, (_, value, /** @type {{source: string} | undefined} */ context = undefined) => {
    const isUnsafeInteger = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rawJson && context && isUnsafeInteger ? rawJson(context.source) : value;
  });
}

/**
 * Returns the parsed response body. Throws on a network error or a non-2xx status.
 * @param {string} url
 * @param {RequestInit} [options]
 */
async function fetchJson(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("Cannot connect to `flow serve`. Runs continue without it. Restart it and open the new link.");
  });
  const body = await response
    .text()
    .then(parseJson)
    .catch(() => ({ error: `The server returned HTTP status ${response.status}.` }));
  if (!response.ok) throw new Error(body.error);
  return body;
}

/**
 * @template {keyof Paths} P
 * @param {P} path
 * @param {Parameters} [parameters]
 * @returns {Promise<ResponseBody<P, "get">>}
 */
export function getJson(path, parameters) {
  return fetchJson(buildUrl(path, parameters));
}

/**
 * Sends the bearer token, because the session cookie authorizes only reads.
 * @template {keyof Paths} P
 * @param {P} path
 * @param {Parameters} parameters
 * @param {RequestBody<P>} body
 * @returns {Promise<ResponseBody<P, "post">>}
 */
export function postJson(path, parameters, body) {
  const headers = { "content-type": "application/json", authorization: `Bearer ${localStorage.getItem("token")}` };
  return fetchJson(buildUrl(path, parameters), { method: "POST", headers, body: JSON.stringify(body) });
}
