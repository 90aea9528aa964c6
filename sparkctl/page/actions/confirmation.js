// Shows what an action would stop and start, and carries it out only if the owner then agrees.

import { useEffect, useState } from "preact/hooks";
import { plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { refreshAll } from "../lib/polling.js";
import { Dialog } from "../parts/dialog.js";
import { Icon } from "../parts/icon.js";
import { Failure } from "../parts/loaded.js";
import { Notice, prose } from "../parts/text.js";
import { carryOut, dryRun } from "./requests.js";

/** @typedef {import("../lib/api.js").ApiError} ApiError */

/** What a dry run rests on. `back` means something else once a lease has ended, say. @param {Api.Overview} overview */
const situationOf = ({ layers, operations, workloads }) =>
  JSON.stringify([
    layers.map((one) => [one.name, one.release, one.down]),
    operations.map((one) => [one.id, one.state]),
    workloads.map((one) => [one.name, one.state]),
  ]);

/** @param {{action: Api.Action, overview: Api.Overview, isLive: boolean, onClose: () => void}} props */
export function Confirmation({ action, overview, isLive, onClose }) {
  const situation = `${isLive} ${situationOf(overview)}`;
  const [answer, setAnswer] = useState(/** @type {{situation?: string, plan?: Api.DryRun, error?: ApiError}} */ ({}));
  const [sending, setSending] = useState(/** @type {{isBusy?: boolean, error?: ApiError}} */ ({}));
  useEffect(() => {
    let isCurrent = true;
    dryRun(action).then(
      (plan) => isCurrent && setAnswer({ situation, plan }),
      (error) => isCurrent && setAnswer({ situation, error }),
    );
    return () => {
      isCurrent = false;
    };
  }, [action, situation]);
  const { plan, error } = answer.situation === situation ? answer : {};
  const isChange = action.route !== "pause" && action.route !== "cancel";
  const inTheWay = isChange && overview.operations[0];

  async function confirm() {
    setSending({ isBusy: true });
    try {
      await carryOut(action);
    } catch (failure) {
      return setSending({ error: /** @type {ApiError} */ (failure) });
    }
    onClose();
    refreshAll();
    location.assign(linkTo("now"));
    scrollTo(0, 0);
  }

  const buttons =
    plan?.ok === false || error
      ? html`<button onClick=${onClose}>Close</button>`
      : html`
          <button onClick=${onClose}>Not now</button>
          <button class=${plan?.stop.length ? "danger" : "primary"} disabled=${!plan || sending.isBusy}
            onClick=${confirm}>${action.label}</button>`;
  // With no answer, the request may have arrived all the same.
  const lead = sending.error?.code === "no_daemon" ? "It is not known whether this began" : "This did not begin";
  return html`
    <${Dialog} title=${`${action.label}?`} onClose=${onClose} buttons=${buttons}>
      ${!plan && !error && html`<p class="checking" role="status"><${Icon} name="busy" />Checking what this would do…</p>`}
      ${error && html`<${Failure} error=${error} lead="This cannot be done" />`}
      ${plan && html`<${Plan} plan=${plan} overview=${overview} />`}
      ${
        plan?.ok &&
        inTheWay &&
        html`<${Notice} tone="warn">
          <p><code>${inTheWay.headline}</code> has not ended. If it needs the same nodes, this is refused.</p>
        <//>`
      }
      ${sending.error && html`<${Failure} error=${sending.error} lead=${lead} />`}
    <//>`;
}

/** @param {{plan: Api.DryRun, overview: Api.Overview}} props */
function Plan({ plan, overview }) {
  /** @param {Api.PlannedStop} stop */
  function why({ name, reason }) {
    const open = overview.workloads.find((one) => one.name === name)?.requests;
    return `because ${reason}${open ? `; it has ${plural(open, "open request")}` : ""}`;
  }
  const started = plan.profile && `${plan.profile}${plan.release ? `, release ${plan.release}` : ", from its file"}`;
  /** @param {string} icon @param {string} title @param {string[]} names @param {unknown} [detail] */
  const row = (icon, title, names, detail) =>
    names.length > 0 &&
    html`<li class=${icon}><${Icon} name=${icon} /><span>${title}</span>
      <div><strong>${names.join(", ")}</strong>${detail && html`<small>${detail}</small>`}</div></li>`;
  const stops = Map.groupBy(plan.stop, why);
  const effects = html`
    <ul class="plan">
      ${[...stops].map(([reason, own]) =>
        row(
          "stop",
          "Stops",
          own.map((one) => one.name),
          reason,
        ),
      )}
      ${stops.size === 0 && row("idle", "Stops", ["Nothing"])}
      ${row("start", "Starts", plan.start, started)}
      ${row("good", "Keeps", plan.keep)}
    </ul>`;
  return html`
    ${plan.ok ? effects : html`<p><strong>The checks refuse this, so nothing would be stopped.</strong></p>`}
    <${Findings} tone="bad" findings=${plan.findings.filter((one) => one.level === "fail")} />
    <${Findings} tone="warn" findings=${plan.findings.filter((one) => one.level === "warn")} />
    ${plan.notes.map((note) => html`<p class="muted">Note: ${prose(note)}</p>`)}`;
}

/** What several nodes say alike is said once. @param {{tone: string, findings: Api.Finding[]}} props */
const Findings = ({ tone, findings }) =>
  [...Map.groupBy(findings, (one) => one.message)].map(([message, own]) => {
    const where = own.length > 3 ? plural(own.length, "node") : own.map((one) => one.node).join(", ");
    return html`
      <${Notice} tone=${tone}>
        <p>${where && html`<strong>${where}: </strong>`}${prose(message)}</p>
        ${own[0].remedy && html`<p class="muted">Next: ${prose(own[0].remedy)}</p>`}
      <//>`;
  });
