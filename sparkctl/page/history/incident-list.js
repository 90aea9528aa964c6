// A list of incidents, each of which opens its explanation.

import { useState } from "preact/hooks";
import { dotted, duration, moment } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { Icon } from "../parts/icon.js";
import { Empty } from "../parts/text.js";

/** @type {Record<string, string>} */
const CAUSES = {
  exit: "A rank ended",
  "oom-kill": "Out of memory",
  guard: "Stopped by the guard",
  "gpu-fault": "GPU fault",
  hang: "A hang",
  freeze: "A node went silent",
  reboot: "A reboot",
  rail: "A rail was lost",
  unknown: "Cause unknown",
};

/** @param {Api.IncidentSummary} incident */
export const causeOf = ({ cause, node }) => (CAUSES[cause] ?? cause) + (node ? ` (${node})` : "");

/** A node that is silent may still serve, so an open incident claims no more than that. @param {Api.IncidentSummary} incident */
export function titleOf({ workload, time, ended, cause }) {
  if (ended !== null) return `${workload} was down for ${duration(Math.max(1, ended - time))}`;
  return `${workload} is ${cause === "freeze" ? "out of reach" : "down"}`;
}

/** @param {{incidents: Api.IncidentSummary[], most: number}} props */
export function IncidentList({ incidents, most }) {
  const [showsAll, setShowsAll] = useState(false);
  if (incidents.length === 0)
    return html`<${Empty} icon="good" title="No incidents">No workload was seen to go down in this time.<//>`;
  const shown = incidents.toSorted((a, b) => b.time - a.time).slice(0, showsAll ? undefined : most);
  return html`
    <ul class="rows card">
      ${shown.map(
        (one) => html`
          <li key=${one.id}>
            <a class="row" href=${linkTo(`incidents/${one.id}`)}>
              <span class=${one.ended === null ? "bad" : "warn"}><${Icon} name=${one.ended === null ? "bad" : "warn"} /></span>
              <span class="row-text"><strong>${titleOf(one)}</strong><small>${dotted(moment(one.time), causeOf(one))}</small></span>
              <${Icon} name="next" />
            </a>
          </li>`,
      )}
      ${shown.length < incidents.length && html`<li><button class="row more" onClick=${() => setShowsAll(true)}>Show all ${incidents.length}</button></li>`}
    </ul>`;
}
