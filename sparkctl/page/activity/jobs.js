// The jobs, and one job with its items.

import { useState } from "preact/hooks";
import { ActionButton } from "../actions/actions.js";
import { ask } from "../lib/api.js";
import { dotted, duration, moment, number } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { JobProgress } from "../now/operations.js";
import { Badge } from "../parts/badge.js";
import { Icon } from "../parts/icon.js";
import { loaded } from "../parts/loaded.js";
import { BackLink, Empty, Figures, prose, Section } from "../parts/text.js";

const PAGE = 100;

export function Jobs() {
  const polled = usePolled(() => ask("GET /jobs", { limit: 50 }), 4);
  return loaded(polled, ({ jobs }) => {
    if (jobs.length === 0)
      return html`<${Empty} icon="activity" title="No job has run yet">${"`sparkctl run` lends the nodes to a batch, and brings the model back afterwards."}<//>`;
    return html`
      <ul class="rows card">
        ${jobs.map(
          ({ id, profile, state, done, failed, left, began }) => html`
            <li key=${id}>
              <a class="row" href=${linkTo(`activity/jobs/${id}`)}>
                <span class="ordinal">${id}</span>
                <span class="row-text">
                  <strong>${profile}</strong>
                  <small>${dotted(moment(began), `${number(done)} done`, failed && `${number(failed)} failed`, left && `${number(left)} left`)}</small>
                </span>
                <${Badge} state=${state} /><${Icon} name="next" />
              </a>
            </li>`,
        )}
      </ul>`;
  });
}

/** @param {{id: number, overview: Api.Overview}} props */
export function Job({ id, overview }) {
  const [after, setAfter] = useState(0);
  const polled = usePolled(() => ask("GET /jobs/{id}", { id, after, limit: PAGE }), 3, [after]);
  const progress = overview.jobs.find((one) => one.id === id);

  /** @param {Api.JobDetails} job */
  function details({ profile, state, done, failed, left, began, ended, command, error, items, retried_by }) {
    const total = done + failed + left;
    const [first, last] = [items[0]?.number, items.at(-1)?.number ?? 0];
    const pages =
      total > PAGE &&
      html`
      <div class="buttons">
        <small>${number(first)} to ${number(last)}</small>
        <button class="quiet" aria-label="Earlier items" disabled=${after === 0} onClick=${() => setAfter(Math.max(0, after - PAGE))}><${Icon} name="previous" /></button>
        <button class="quiet" aria-label="Later items" disabled=${items.length < PAGE} onClick=${() => setAfter(last)}><${Icon} name="next" /></button>
      </div>`;
    const figures = {
      Done: number(done),
      Failed: number(failed),
      Left: number(left),
      Time: duration((ended ?? overview.time) - began),
    };
    return html`
      <article class="card job">
        <header><div><h1>Job ${id}</h1><small>${dotted(profile, moment(began))}</small></div><${Badge} state=${state} /></header>
        ${progress ? html`<${JobProgress} job=${progress} />` : html`<${Figures} of=${figures} />`}
        <pre class="excerpt" tabindex="0">${command.join(" ")}</pre>
        ${error && html`<p class="lines">${prose(error)}</p>`}
        ${retried_by && html`<p><a href=${linkTo(`activity/jobs/${retried_by}`)}>Job ${retried_by}</a> has taken over what this one left.</p>`}
        ${ended && !retried_by && failed + left > 0 && html`<p class="muted">On the controller, <code>sparkctl jobs retry ${id}</code> runs what is not done.</p>`}
        ${!ended && html`<div class="buttons"><${ActionButton} label=${`Cancel job ${id}`} route="cancel" request=${{ id }} /></div>`}
      </article>
      <${Section} title="Items" aside=${pages}><ul class="rows card">${items.map(item)}</ul><//>`;
  }
  return html`<${BackLink} href=${linkTo("activity/jobs")}>Jobs<//>${loaded(polled, details)}`;
}

/** @param {Api.Item} one */
const item = ({ number: place, item: text, state, node, seconds, attempts, result, files }) => html`
  <li key=${place} class="row">
    <span class="ordinal">${place}</span>
    <span class="row-text">
      <span class="clamped">${text || "The command"}</span>
      <small>${dotted(node, seconds !== null && duration(Math.max(1, seconds)), attempts > 1 && `try ${attempts}`, state === "failed" && result, ...files.slice(0, 2))}</small>
    </span>
    <${Badge} state=${state} />
  </li>`;
