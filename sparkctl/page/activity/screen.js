// The events, the logs and the jobs.

import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { Events } from "./events.js";
import { Job, Jobs } from "./jobs.js";
import { Logs } from "./logs.js";

const PARTS = { events: "Events", logs: "Logs", jobs: "Jobs" };

/** @param {import("../shell.js").ScreenProps} props */
export function ActivityScreen({ overview, place: { path, query } }) {
  const part = Object.hasOwn(PARTS, path[1]) ? path[1] : "events";
  if (part === "jobs" && path[2]) return html`<${Job} key=${path[2]} id=${Number(path[2])} overview=${overview} />`;
  return html`
    <div class="screen-head">
      <h1>Activity</h1>
      <div class="controls">
        <div class="segments">
          ${Object.entries(PARTS).map(([own, label]) => html`<a href=${linkTo(`activity/${own}`)} aria-current=${own === part ? "page" : undefined}>${label}</a>`)}
        </div>
      </div>
    </div>
    ${part === "events" && html`<${Events} overview=${overview} />`}
    ${part === "logs" && html`<${Logs} query=${query} />`}
    ${part === "jobs" && html`<${Jobs} />`}`;
}
