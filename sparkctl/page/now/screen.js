// The first screen: the state, what is wrong, what is under way, and each workload and node.

import { IncidentList } from "../history/incident-list.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { prose, Section } from "../parts/text.js";
import { Headline } from "./headline.js";
import { LastOutcome } from "./last-outcome.js";
import { Nodes } from "./nodes.js";
import { Operations } from "./operations.js";
import { Problems } from "./problems.js";
import { Toolbar } from "./toolbar.js";
import { Workloads } from "./workloads.js";

const INCIDENTS_SHOWN = 3;

/** @param {import("../shell.js").ScreenProps} props */
export const NowScreen = ({ overview }) => html`
  <div class="opening">
    <${Headline} overview=${overview} />
    <${Problems} overview=${overview} />
    <${Operations} overview=${overview} />
    <${LastOutcome} overview=${overview} />
    <${Toolbar} overview=${overview} />
  </div>
  <${Workloads} overview=${overview} />
  <${Nodes} overview=${overview} />
  ${
    overview.incidents.length > 0 &&
    html`<${Section} title="Incidents in the last day" aside=${html`<a href=${linkTo("history")}>See the history</a>`}>
      <${IncidentList} incidents=${overview.incidents} most=${INCIDENTS_SHOWN} />
    <//>`
  }
  ${
    overview.survival &&
    html`<details class="footnote">
      <summary>Supervision may not outlast a logout or a reboot</summary><p>${prose(overview.survival)}</p>
    </details>`
  }`;
