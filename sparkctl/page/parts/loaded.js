// Shows a polled reply: a placeholder before it has come, and grey with its age once it is stale.

import { duration } from "../lib/format.js";
import { classes, html } from "../lib/html.js";
import { Notice, prose } from "./text.js";

export const Placeholder = () => html`<div class="placeholder" role="status" aria-label="Loading" />`;

/** @param {{error: import("../lib/api.js").ApiError, lead: string}} props */
export function Failure({ error, lead }) {
  const hasOwnAdvice = error.message.includes(";") || !error.remedy;
  return html`
    <${Notice} tone="bad">
      <p role="alert" class="lines"><strong>${lead}:</strong> ${prose(error.message)}</p>
      ${!hasOwnAdvice && html`<p class="muted">Next: ${prose(error.remedy)}</p>`}
    <//>`;
}

/**
 * @template T
 * @param {import("../lib/polling.js").Polled<T>} polled
 * @param {(data: T) => import("preact").ComponentChildren} show
 */
export function loaded({ data, error, age, isStale }, show) {
  if (data === undefined) {
    return error ? html`<${Failure} error=${error} lead="This cannot be shown" />` : html`<${Placeholder} />`;
  }
  const cause = error ? prose(error.message) : "the daemon has not answered yet";
  return html`
    <div class=${classes("loaded", isStale && "stale")}>
      ${
        isStale &&
        html`<${Notice} tone="warn" icon="clock">
          <p><strong>This is ${duration(age)} old,</strong> because ${cause}. The page keeps asking.</p>
        <//>`
      }
      <div class="content">${show(data)}</div>
    </div>`;
}
