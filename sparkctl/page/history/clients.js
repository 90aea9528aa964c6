// The tokens that each client of the gateway has used.

import { count, dotted, number, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Empty } from "../parts/text.js";

/** Null if none of them was seen. @param {(number | null)[]} figures */
const sum = (figures) => figures.reduce((total, one) => (one === null ? total : (total ?? 0) + one), null);

/** @param {{totals: Api.RequestTotal[], hasGateway: boolean}} props */
export function Clients({ totals, hasGateway }) {
  if (totals.length === 0) {
    const why = hasGateway
      ? "No client asked the gateway in this time."
      : "The gateway counts them. The line `gateway: {}` in cluster.yaml turns it on.";
    return html`<${Empty} icon="activity" title="No requests were counted">${why}<//>`;
  }
  const clients = [...Map.groupBy(totals, (one) => one.client)]
    .map(([name, own]) => ({
      name,
      requests: sum(own.map((one) => one.requests)) ?? 0,
      failed: sum(own.map((one) => one.failed)),
      read: sum(own.map((one) => one.prompt_tokens)),
      written: sum(own.map((one) => one.completion_tokens)),
    }))
    .sort((a, b) => (b.written ?? 0) - (a.written ?? 0));
  const most = clients[0].written || 1;
  return html`
    <ul class="rows card">
      ${clients.map(
        ({ name, requests, failed, read, written }) => html`
          <li key=${name} class="client">
            <p><strong>${name}</strong><span><b>${count(written)}</b> <small>generated</small></span></p>
            <div class="share" aria-hidden="true"><i style=${{ width: `${(100 * (written ?? 0)) / most}%` }} /></div>
            <small>${dotted(plural(requests, "request"), failed && `${number(failed)} failed`, read !== null && `${count(read)} prompt tokens`)}</small>
          </li>`,
      )}
    </ul>`;
}
