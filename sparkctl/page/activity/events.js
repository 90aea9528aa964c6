// What happened, newest first, followed live.

import { useState } from "preact/hooks";
import { ask } from "../lib/api.js";
import { day, dotted, second } from "../lib/format.js";
import { html } from "../lib/html.js";
import { usePolled } from "../lib/polling.js";
import { Select, TextField } from "../parts/controls.js";
import { Icon } from "../parts/icon.js";
import { loaded } from "../parts/loaded.js";
import { Empty, prose } from "../parts/text.js";

const KEPT = 300;
const KINDS = {
  bad: "failed refused unreachable killed job-failed power-failed power-held",
  warn: "warning degraded retry recovering guard slow revert rolling-back rolled-back rebooted power-cut compared-in-part",
  good: "ready recovered reachable cleared known-good job-done power-back compared",
};

/** @param {string} kind */
const toneOf = (kind) => Object.entries(KINDS).find(([, kinds]) => kinds.split(" ").includes(kind))?.[0];

/** @param {string} node @param {Api.Event[]} known Oldest first. @returns {Promise<Api.Event[]>} */
async function withNewEvents(node, known = []) {
  const { events } = await ask("GET /events", { limit: KEPT, after: known.at(-1)?.id, node: node || null });
  // A full page may not reach the present, as after a night with the tab hidden.
  if (known.length && events.length === KEPT) return withNewEvents(node);
  return events.length ? [...known, ...events].slice(-KEPT) : known;
}

/** @param {{overview: Api.Overview}} props */
export function Events({ overview }) {
  const [node, setNode] = useState("");
  const [text, setText] = useState("");
  const polled = usePolled((/** @type {Api.Event[] | undefined} */ known) => withNewEvents(node, known), 2, [node]);

  /** @param {Api.Event[]} events */
  function list(events) {
    const matching = events.filter((one) =>
      dotted(one.kind, one.workload, one.node, one.message).toLowerCase().includes(text.toLowerCase()),
    );
    if (matching.length === 0) {
      return html`<${Empty} icon="activity" title=${text ? "No event matches" : "Nothing has happened yet"}>
        ${text ? `The newest ${KEPT} are searched. \`sparkctl events\` reaches further back.` : "Each launch, stop and recovery appears here, with its reason."}
      <//>`;
    }
    return [...Map.groupBy(matching.reverse(), (one) => day(one.time))].map(
      ([date, own]) =>
        html`<div key=${date}><h2 class="label">${date}</h2><ol class="rows card">${own.map(row)}</ol></div>`,
    );
  }
  return html`
    <div class="controls wide">
      <${Select} label="Node" options=${[["", "Every node"], ...overview.nodes.map(({ name }) => [name, name])]} value=${node} onChange=${setNode} />
      <${TextField} label="Find" placeholder="A word or a kind" value=${text} onChange=${setText} />
    </div>
    ${loaded(polled, list)}`;
}

/** @param {Api.Event} event */
function row({ id, time, kind, node, workload, message }) {
  const tone = toneOf(kind);
  return html`
    <li key=${id} class="event">
      <time>${second(time)}</time>
      <span class="kind ${tone ?? "muted"}">${tone && html`<${Icon} name=${tone} />`}${kind}</span>
      <small>${dotted(workload, node)}</small>
      <p class="lines">${prose(message)}</p>
    </li>`;
}
