// Asks the daemon's API. The type `Api` is made from its OpenAPI document by `make lint`.

import { queryOf } from "./location.js";
import { currentToken, setToken } from "./token.js";

const READ_TIMEOUT_MS = 20_000;
// A dry run inspects every node.
const OTHER_TIMEOUT_MS = 120_000;

export class ApiError extends Error {
  /** @param {string} code @param {string} message @param {string} remedy */
  constructor(code, message, remedy) {
    super(message);
    this.code = code;
    this.remedy = remedy;
  }
}

/**
 * @template {keyof Api.Routes} R
 * @param {R} route A method and a path, whose `{names}` are among the fields.
 * @param {Api.Routes[R]["request"]} [fields]
 * @returns {Promise<Api.Routes[R]["reply"]>}
 */
export async function ask(route, fields, token = currentToken()) {
  const [method, template] = route.split(" ");
  /** @type {Record<string, unknown>} */
  const rest = { ...fields };
  const path = template.replace(/{(\w+)}/g, (_, key) => {
    const part = encodeURIComponent(`${rest[key]}`);
    delete rest[key];
    return part;
  });
  const isRead = method === "GET";
  let response, reply;
  try {
    response = await fetch(`api/v1${path}${isRead ? queryOf(rest) : ""}`, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: isRead ? null : JSON.stringify(rest),
      signal: AbortSignal.timeout(isRead ? READ_TIMEOUT_MS : OTHER_TIMEOUT_MS),
    });
    reply = await response.json(); // this fails for a proxy's own error page
  } catch {
    const remedy = "if this lasts, check the connection, and run `sparkctl status` on the controller";
    throw new ApiError("no_daemon", "the daemon does not answer", remedy);
  }
  if (response.ok) return reply;
  if (reply.code === "unauthorized" && token === currentToken()) setToken(null);
  throw new ApiError(reply.code, reply.message ?? `the answer had the status ${response.status}`, reply.remedy);
}
