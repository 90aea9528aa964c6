// A node's memory, which its GPU shares. Use grows from the left, towards the reserve and the guard's lines.

import { size } from "../lib/format.js";
import { html } from "../lib/html.js";

/** @param {{node: Api.NodeReadings}} props */
export function MemoryBar({ node }) {
  const { memory_total: total, memory_available: available, reserve, guard_warn, guard_act } = node;
  if (!total || available === null) return html`<div class="memory unread" role="img" aria-label="Memory not seen" />`;
  const share = (/** @type {number} */ bytes) => `${Math.min(100, (100 * bytes) / total)}%`;
  const cache = Math.max(0, available - (node.memory_free ?? available));
  const described = [
    `${size(total - available)} used, ${size(available)} available`,
    reserve && `the reserve is ${size(reserve, 0)}`,
    guard_act && `the guard warns at ${size(guard_warn)} and acts at ${size(guard_act)}`,
  ]
    .filter(Boolean)
    .join("; ");
  return html`
    <div class="memory" role="img" aria-label=${described} title=${described}>
      <div class="fills">
        <i class="used" style=${{ width: share(total - available) }} /><i class="cache" style=${{ width: share(cache) }} />
      </div>
      ${reserve ? html`<i class="reserve" style=${{ right: share(reserve) }} />` : null}
      ${guard_warn ? html`<i class="guard-warn" style=${{ right: share(guard_warn) }} />` : null}
      ${guard_act ? html`<i class="guard" style=${{ width: share(guard_act) }} />` : null}
    </div>`;
}

export const MemoryLegend = () => html`
  <ul class="memory-legend" aria-hidden="true">
    <li><i class="used" />Used</li><li><i class="cache" />Cache</li>
    <li><i class="reserve" />Reserve</li><li><i class="guard" />Guard</li>
  </ul>`;
