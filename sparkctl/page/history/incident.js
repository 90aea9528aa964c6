// One incident: its first cause, the next step, the minutes before it, and the evidence.

import { useMemo } from "preact/hooks";
import { ask } from "../lib/api.js";
import { dotted, duration, GIB, moment, second, size } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { Icon } from "../parts/icon.js";
import { loaded } from "../parts/loaded.js";
import { BackLink, prose, Section } from "../parts/text.js";
import { causeOf, titleOf } from "./incident-list.js";
import { Timeline } from "./timeline.js";

// The evidence is thinned, and a GPU is read every 15 s.
const LONGEST_SECONDS = 35;
const AROUND_SECONDS = 1800;

/** @param {import("../shell.js").ScreenProps} props */
export function IncidentScreen({ place: { path } }) {
  const polled = usePolled(() => ask("GET /incidents/{incident}", { incident: Number(path[1]) }), 10, path);
  return html`
    <${BackLink} href=${linkTo("history")}>History<//>
    ${loaded(polled, (incident) => html`<${Incident} incident=${incident} />`)}`;
}

/** @param {{incident: Api.IncidentDetails}} props */
function Incident({ incident }) {
  const { id, time, ended, workload, generation, rank, actions } = incident;
  const tone = ended === null ? "bad" : "warn";
  const fate = ended !== null && (incident.served_again ? "then served again" : "then no longer wanted");
  const around = { since: Math.floor(time - AROUND_SECONDS), until: Math.ceil(time + AROUND_SECONDS) };
  return html`
    <div class="state">
      <span class="emblem ${tone}"><${Icon} name=${tone} /></span>
      <div><h1>${titleOf(incident)}</h1><p class="muted">${dotted(`Incident ${id}`, moment(time, second), fate)}</p></div>
    </div>
    <article class="card cause">
      <h2 class="label">First cause${incident.provisional && ", so far"} · ${causeOf(incident)}</h2>
      <p class="lead">${prose(incident.summary)}</p>
      <p class="muted">Next: ${prose(incident.advice)}</p>
      <div class="buttons">
        <a class="button" href=${linkTo("activity/logs", { workload, generation, rank })}>See its log</a>
        <a class="button" href=${linkTo("history", around)}>See the hour around it</a>
      </div>
    </article>
    <${LeadUp} incident=${incident} />
    <div class="columns">
      <${Evidence} incident=${incident} />
      ${
        actions.length > 0 &&
        html`<${Section} title="What sparkctl did">
          <ol class="card steps">
            ${actions.map((one) => html`<li><time>${second(one.time)}</time><p>${one.node && `${one.node}: `}${prose(one.message)}</p></li>`)}
          </ol>
        <//>`
      }
    </div>`;
}

/** @param {{incident: Api.IncidentDetails}} props */
function LeadUp({ incident: { id, time, node, evidence } }) {
  const charts = useMemo(() => {
    /** @param {string} title @param {string} unit @param {number} digits @param {(one: Api.NodeEvidence) => (number | null)[][]} pairs */
    const chart = (title, unit, digits, pairs) => {
      const lines = evidence.map((one) => ({
        label: one.node,
        points: pairs(one).filter(([, figure]) => figure !== null),
      }));
      return { title, unit, digits, longest: LONGEST_SECONDS, lines: lines.filter((line) => line.points.length) };
    };
    return [
      chart("Available memory", "GiB", 1, (one) => one.memory.map((seen) => [seen.time, seen.available / GIB])),
      chart("GPU clock", "MHz", 0, (one) => one.gpu.map((seen) => [seen.time, seen.clock_mhz])),
      chart("GPU power", "W", 0, (one) => one.gpu.map((seen) => [seen.time, seen.watts])),
    ].filter((one) => one.lines.length);
  }, [evidence]);
  if (charts.length === 0) return null;
  const since = Math.min(time - 60, ...evidence.map((one) => one.memory[0]?.time ?? time));
  return html`
    <${Section} title="The minutes before">
      <${Timeline} charts=${charts} since=${since} until=${time + Math.max(5, (time - since) / 40)} picked=${node}
        marks=${[{ time, text: "The incident began", incident: id }]} />
    <//>`;
}

/** @param {{incident: Api.IncidentDetails}} props */
function Evidence({ incident: { followed, grew, lost_requests, kernel, last_lines, rank, unknown } }) {
  const lost = Object.entries(lost_requests ?? {}).map(([client, amount]) => `${amount} of ${client}`);
  const whose = grew?.workload ? `, of ${grew.workload}` : grew?.workload === "" ? ", not sparkctl's" : "";
  const paragraphs = (/** @type {string[]} */ texts) =>
    texts.length > 0 && texts.map((text) => html`<p>${prose(text)}</p>`);
  const lines = (/** @type {string[]} */ texts) =>
    texts.length > 0 && html`<pre class="excerpt" tabindex="0">${texts.join("\n")}</pre>`;
  const parts = Object.entries({
    "What followed": paragraphs(followed),
    "What grew":
      grew &&
      html`<p>${grew.name} (pid ${grew.pid}${whose}) grew by ${size(grew.bytes)} within ${duration(grew.seconds)}.</p>`,
    "Lost requests": lost_requests && html`<p>${lost.join(", ") || "None was lost at the gateway."}</p>`,
    "The kernel's log": lines(kernel.map((line) => `${second(line.time)} ${line.text}`)),
    [`The last lines of rank ${rank}`]: lines(last_lines),
    "What is not known": paragraphs(unknown),
  }).filter(([, content]) => content);
  if (parts.length === 0) return null;
  return html`
    <${Section} title="Evidence">
      <div class="card evidence">${parts.map(([title, content]) => html`<div><h3 class="label">${title}</h3>${content}</div>`)}</div>
    <//>`;
}
