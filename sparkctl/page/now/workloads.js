// A card for each workload, and one for the gateway.

import { ActionButton } from "../actions/actions.js";
import { count, dotted, number, percent, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { Badge } from "../parts/badge.js";
import { Empty, Figures, Section } from "../parts/text.js";
import { leaseInWords } from "./headline.js";
import { startsOf } from "./operations.js";
import { StartProgress } from "./start-progress.js";

const NAMES_SHOWN = 3;

/** @param {{overview: Api.Overview}} props */
export function Workloads({ overview }) {
  const { workloads, gateway } = overview;
  return html`
    <${Section} title="Workloads">
      ${
        workloads.length === 0 && !gateway
          ? html`<${Empty} icon="builds" title="Nothing is running">${"Switch to a profile here, or run `sparkctl up PROFILE` on the controller."}<//>`
          : html`<div class="grid">
              ${workloads.map((one) => html`<${Workload} key=${one.name} workload=${one} overview=${overview} />`)}
              ${gateway && html`<${Gateway} gateway=${gateway} />`}
            </div>`
      }
    <//>`;
}

/** @param {{workload: Api.WorkloadReadings, overview: Api.Overview}} props */
function Workload({ workload, overview }) {
  const { name, state, endpoints, start, recoveries } = workload;
  const layer = overview.layers.find((one) => one.name === workload.layer);
  const nodes = [...new Set(workload.ranks.map((rank) => rank.node))];
  const place = dotted(
    workload.external ? "Your own service" : layer && layer.kind !== "profile" && `${layer.profile} (${layer.kind})`,
    nodes.length > NAMES_SHOWN ? plural(nodes.length, "node") : nodes.join(", "),
  );
  const isShownAbove = overview.operations.some((one) => startsOf(overview, one).includes(workload));
  const remarks = [
    workload.displaced_by && `Stopped to make room for ${workload.displaced_by}.`,
    layer?.kind === "added" && layer.lease && `${leaseInWords(layer.lease)}.`,
    recoveries && `It has used ${recoveries} of its ${workload.recovery_limit} recoveries.`,
  ];
  const isOurs = !workload.external && layer?.kind !== "job";
  const isServing = state === "ready" || state === "degraded";
  return html`
    <article class="card workload" aria-label=${name}>
      <header><div><h3>${name}</h3><small>${place}</small></div><${Badge} state=${state} /></header>
      ${start && !isShownAbove && html`<${StartProgress} start=${start} />`}
      ${isServing && html`<${Load} workload=${workload} />`}
      ${endpoints.length > 0 && html`<p class="address"><code>${endpoints[0]}</code>${endpoints.length > 1 && html` <small>and ${endpoints.length - 1} more</small>`}</p>`}
      ${remarks.filter(Boolean).map((remark) => html`<p class="remark">${remark}</p>`)}
      <footer>
        ${!workload.external && html`<a class="button quiet" href=${linkTo("activity/logs", { workload: name })}>Log</a>`}
        ${
          isOurs &&
          !workload.displaced_by &&
          html`<${ActionButton} kind="quiet" label=${`${state === "stopped" ? "Start" : "Restart"} ${name}`} route="restart"
            request=${{ workload: name }}>${state === "stopped" ? "Start" : "Restart"}<//>`
        }
        ${isOurs && state !== "stopped" && html`<${ActionButton} kind="quiet" label=${`Stop ${name}`} route="down" request=${{ workload: name }}>Stop<//>`}
      </footer>
    </article>`;
}

/** @param {{workload: Api.WorkloadReadings}} props */
function Load({ workload: { requests, generated_tokens, tokens_per_second, kv_tokens, kv_used } }) {
  const isModel = kv_tokens !== null || generated_tokens !== null;
  if (!isModel) return requests !== null && html`<${Figures} of=${{ Requests: number(requests) }} />`;
  const cache = html`${percent(kv_used)}${kv_tokens && html`<small> of ${count(kv_tokens)}</small>`}`;
  return html`<${Figures} of=${{ "Tokens/s": number(tokens_per_second), Requests: number(requests), "KV cache": cache }} />`;
}

/** @param {{gateway: Api.Gateway}} props */
function Gateway({ gateway: { state, url, open, held, total, clients } }) {
  const busy = (clients ?? []).filter((client) => client.open).map((client) => `${client.name} (${client.open})`);
  return html`
    <article class="card workload" aria-label="Gateway">
      <header>
        <div><h3>Gateway</h3><small>One address for every model</small></div>
        <${Badge} state=${state} tone=${state === "up" ? "good" : "bad"} />
      </header>
      ${state === "up" && html`<${Figures} of=${{ Open: number(open), Held: number(held), "In all": count(total) }} />`}
      ${url && html`<p class="address"><code>${url}</code></p>`}
      ${state === "up" && html`<p class="remark">${busy.length ? `In use by ${busy.join(", ")}.` : "No client has a request open."}</p>`}
      <footer><a class="button quiet" href=${linkTo("history")}>Tokens by client</a></footer>
    </article>`;
}
