// The history: the nodes' and the workloads' figures over time, the incidents, and the tokens by client.

import { useMemo, useState } from "preact/hooks";
import { ask } from "../lib/api.js";
import { now } from "../lib/clock.js";
import { GIB } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { usePolled } from "../lib/polling.js";
import { useRemembered } from "../lib/remembered.js";
import { Segments, Select } from "../parts/controls.js";
import { loaded } from "../parts/loaded.js";
import { Empty, Section } from "../parts/text.js";
import { Clients } from "./clients.js";
import { IncidentList } from "./incident-list.js";
import { DASHES } from "./plot.js";
import { Timeline } from "./timeline.js";

const HOUR = 3600;
/** @type {Record<string, number>} */
const SPANS = {
  "1 h": HOUR,
  "6 h": 6 * HOUR,
  "24 h": 24 * HOUR,
  "7 d": 168 * HOUR,
  "30 d": 720 * HOUR,
  "90 d": 2160 * HOUR,
};
const SHORTEST_SPAN = 120;
// `every` is how many seconds may lie between two readings. A GPU is read every 15.
const CHARTS = [
  {
    name: "node_memory_available_bytes",
    title: "Available memory",
    unit: "GiB",
    per: GIB,
    digits: 1,
    every: 10,
  },
  { name: "node_gpu_clock_hertz", title: "GPU clock", unit: "MHz", per: 1e6, digits: 0, every: 35 },
  { name: "node_gpu_power_watts", title: "GPU power", unit: "W", per: 1, digits: 0, every: 35 },
  { name: "workload_tokens_per_second", title: "Tokens a second", unit: "", per: 1, digits: 0, every: 10 },
];

/** @param {import("../shell.js").ScreenProps} props */
export function HistoryScreen({ overview, place: { query } }) {
  const [span, setSpan] = useRemembered("history-span", "24 h");
  const [picked, setPicked] = useState("");
  const zoom = query.has("since")
    ? { since: Number(query.get("since")), until: Number(query.get("until") ?? now()) }
    : null;
  const seconds = SPANS[span] ?? SPANS["24 h"];
  const times = () => zoom ?? { since: now() - seconds };
  const [every, subject] = [zoom || seconds > HOUR ? 120 : 30, [`${query}`, seconds]];
  const history = usePolled(
    () => ask("GET /history", { ...times(), name: CHARTS.map((one) => one.name) }),
    every,
    subject,
  );
  const requests = usePolled(() => ask("GET /gateway/requests", { ...times(), limit: 0 }), every, subject);

  /** @param {string} chosen */
  function choose(chosen) {
    setSpan(chosen);
    if (zoom) location.assign(linkTo("history"));
  }
  const names = [...Map.groupBy(history.data?.series ?? [], (one) => one.name).values()]
    .filter((lines) => lines.length > DASHES.length)
    .flatMap((lines) => lines.map((one) => one.node ?? one.workload));
  const crowded = [...new Set(names)].map((name) => [name, name]);
  return html`
    <div class="screen-head">
      <h1>History</h1>
      <div class="controls">
        ${crowded.length > 0 && html`<${Select} label="Pick out a line" options=${[["", "None"], ...crowded]} value=${picked} onChange=${setPicked} />`}
        <${Segments} label="Time span" options=${Object.keys(SPANS).map((one) => [one, one])} value=${zoom ? "" : span} onChange=${choose} />
      </div>
    </div>
    ${loaded(history, (data) => html`<${Charts} history=${data} picked=${picked} />`)}
    <div class="columns">
      ${history.data && html`<${Section} title="Incidents"><${IncidentList} incidents=${history.data.incidents} most=${8} /><//>`}
      ${history.data && html`<${Section} title="Tokens by client">${loaded(requests, (data) => html`<${Clients} totals=${data.totals} hasGateway=${Boolean(overview.gateway)} />`)}<//>`}
    </div>`;
}

/** @param {{history: Api.History, picked: string}} props */
function Charts({ history, picked }) {
  const charts = useMemo(
    () =>
      CHARTS.map((chart) => ({
        ...chart,
        longest: Math.max(chart.every, history.step),
        lines: history.series
          .filter((one) => one.name === chart.name)
          .map((one) => ({
            label: one.node ?? one.workload,
            points: one.points.map(([time, figure]) => [time, figure / chart.per]),
          })),
      })),
    [history],
  );
  if (history.series.length === 0) {
    return html`<${Empty} icon="history" title="Nothing was recorded in this time">A node is recorded while a workload or a job of sparkctl's runs on it.<//>`;
  }
  const marks = [
    ...history.switches,
    ...history.incidents.map(({ id, time, workload }) => ({ time, text: `${workload} went down`, incident: id })),
  ];
  const zoomTo = (/** @type {number} */ since, /** @type {number} */ until) =>
    location.assign(
      linkTo("history", { since: Math.floor(Math.min(since, until - SHORTEST_SPAN)), until: Math.ceil(until) }),
    );
  return html`<${Timeline} charts=${charts} marks=${marks} since=${history.since} until=${history.until} picked=${picked} onZoom=${zoomTo} />`;
}
