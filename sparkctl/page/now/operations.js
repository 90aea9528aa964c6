// The operations that run or wait, each with its phase and a way to cancel it.

import { ActionButton } from "../actions/actions.js";
import { dotted, duration, moment, number, roughly } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { Badge, toneOf } from "../parts/badge.js";
import { Progress, prose, Section } from "../parts/text.js";
import { StartProgress } from "./start-progress.js";

/** @type {Record<string, string>} */
const ORIGINS = { lease: "a lease has ended", recovery: "begun by supervision", "on-demand": "asked for by a request" };

/** The workloads whose start an operation is waiting for. @param {Api.Overview} overview @param {Api.Operation} operation */
export const startsOf = (overview, operation) =>
  overview.workloads.filter(
    (one) => one.start && operation.state !== "queued" && one.ranks.some((rank) => operation.nodes.includes(rank.node)),
  );

/** @param {{overview: Api.Overview}} props */
export const Operations = ({ overview }) =>
  overview.operations.length > 0 &&
  html`<${Section} title="Under way">
    <div class="stack">
      ${overview.operations.map((one) => html`<${Operation} key=${one.id} operation=${one} overview=${overview} />`)}
    </div>
  <//>`;

/** @param {{operation: Api.Operation, overview: Api.Overview}} props */
function Operation({ operation, overview }) {
  const { id, headline, state, began, origin } = operation;
  const step = overview.steps.find((one) => one.operation === id);
  const job = overview.jobs.find((one) => one.id === id);
  const starts = startsOf(overview, operation);
  const isBare = !job && starts.length === 0 && state !== "queued";
  return html`
    <article class="card operation">
      <header>
        <div>
          <h3>${headline}</h3>
          <small>${dotted(`Operation ${id}`, `${duration(overview.time - began)} so far`, ORIGINS[origin])}</small>
        </div>
        <${Badge} state=${state === "reverting" ? "going back" : state} tone=${toneOf(state)} />
      </header>
      ${starts.map((one) => html`<${StartProgress} name=${one.name} start=${one.start} />`)}
      ${job && html`<${JobProgress} job=${job} />`}
      ${isBare && html`<${Progress} label=${headline} fraction=${null} />`}
      <footer>
        <p class="muted">${step && html`${step.node && `${step.node}: `}${prose(step.message)}`}</p>
        ${job && html`<a class="button" href=${linkTo(`activity/jobs/${id}`)}>Items</a>`}
        <${ActionButton} label=${`Cancel operation ${id}`} route="cancel" request=${{ id }}>Cancel<//>
      </footer>
    </article>`;
}

/** @param {{job: Api.Overview["jobs"][number]}} props */
export function JobProgress({ job: { done, failed, running, waiting, per_minute, seconds_left, stops } }) {
  const total = done + failed + running + waiting;
  const outlook = dotted(
    seconds_left && `About ${roughly(seconds_left)} left`,
    per_minute && `${number(per_minute, 1)} a minute`,
    stops && `stops at ${moment(stops)}`,
  );
  return html`
    <div class="stage">
      <p>
        <strong>${dotted(`${number(done)} of ${number(total)} done`, failed && `${number(failed)} failed`, running && `${running} running`)}</strong>
        <span class="muted">${outlook}</span>
      </p>
      <${Progress} label="Items" fraction=${(done + failed) / (total || 1)} />
    </div>`;
}
