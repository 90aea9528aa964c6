// A card for each node. With many nodes the cards are smaller, and those in trouble come first.

import { dotted, GIB, number, size, UNSEEN } from "../lib/format.js";
import { classes, html } from "../lib/html.js";
import { Badge } from "../parts/badge.js";
import { Figures, Section } from "../parts/text.js";
import { MemoryBar, MemoryLegend } from "./memory-bar.js";

const MANY = 5;

/** @param {{overview: Api.Overview}} props */
export function Nodes({ overview }) {
  const isDense = overview.nodes.length >= MANY;
  const hasProblem = (/** @type {Api.NodeReadings} */ node) =>
    overview.problems.some((one) => one.nodes.includes(node.name));
  const trouble = (/** @type {Api.NodeReadings} */ node) => +hasProblem(node) + +(node.state !== "up");
  const nodes = isDense ? overview.nodes.toSorted((a, b) => trouble(b) - trouble(a)) : overview.nodes;
  return html`
    <${Section} title="Nodes" aside=${html`<${MemoryLegend} />`}>
      <div class=${classes("grid", isDense && "dense")}>
        ${nodes.map((node) => html`<${Node} key=${node.name} node=${node} overview=${overview} isDense=${isDense} hasProblem=${hasProblem(node)} />`)}
      </div>
    <//>`;
}

/** @param {{node: Api.NodeReadings, overview: Api.Overview, isDense: boolean, hasProblem: boolean}} props */
function Node({ node, overview, isDense, hasProblem }) {
  const { name, gpu, rails, rails_expected, memory_available, reserve, guard_act } = node;
  const ranks = overview.workloads.flatMap((workload) =>
    workload.ranks
      .filter((rank) => rank.node === name && rank.state !== "stopped")
      .map(
        (rank) =>
          `${workload.name}${workload.ranks.length > 1 ? ` rank ${rank.rank}` : ""}${rank.state === "ready" ? "" : ` (${rank.state})`}`,
      ),
  );
  for (const job of overview.jobs) {
    ranks.push(...job.items.filter((item) => item.node === name).map((item) => `${job.profile} item ${item.number}`));
  }
  const isUp = node.state === "up";
  const figures = {
    Clock: number(gpu?.clock_mhz, 0, " MHz"),
    Power: number(gpu?.watts, 0, " W"),
    "GPU use": number(gpu?.utilization, 0, "%"),
    Rails: rails !== null && rails_expected ? `${rails} of ${rails_expected}` : number(rails),
  };
  const guard =
    node.guard === false
      ? ranks.length > 0 && "The guard is not running"
      : guard_act && `Guard acts at ${size(guard_act, 0)}`;
  const limits = dotted(reserve && `Reserve ${size(reserve, 0)}`, guard);
  const disk = node.disk_free !== null && `${size(node.disk_free, node.disk_free < 10 * GIB ? 1 : 0)} of disk free`;
  const inALine = dotted(
    ...[figures.Clock, figures.Power].filter((one) => one !== UNSEEN),
    rails !== null && rails < (rails_expected ?? 0) && `${figures.Rails} rails`,
  );
  return html`
    <article class="card node" aria-label=${name}>
      <header>
        <div><h3>${name}</h3><small>${ranks.join(", ") || (isUp ? "No ranks" : "Not seen")}</small></div>
        ${isUp && hasProblem ? html`<${Badge} state="problem" tone="warn" />` : html`<${Badge} state=${node.state} />`}
      </header>
      <div>
        ${
          memory_available !== null &&
          html`<p class="available"><b>${number(memory_available / GIB, 1)}</b> <span>${isDense ? "GiB" : `of ${size(node.memory_total, 0)}`} available</span></p>`
        }
        <${MemoryBar} node=${node} />
        <p class="remark">${isUp ? (isDense ? inALine : limits) : node.reason}</p>
        ${isUp && disk && html`<p class="remark">${disk}</p>`}
      </div>
      ${!isDense && isUp && (gpu || rails !== null) && html`<${Figures} of=${figures} />`}
    </article>`;
}
