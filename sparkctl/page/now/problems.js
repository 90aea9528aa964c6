// What is wrong, each with the daemon's next step and its buttons.

import { ActionButton } from "../actions/actions.js";
import { html } from "../lib/html.js";
import { linkTo } from "../lib/location.js";
import { toneOf } from "../parts/badge.js";
import { Notice, prose, Section } from "../parts/text.js";

const MESSAGES_SHOWN = 2;

/** @param {{overview: Api.Overview}} props */
export function Problems({ overview: { problems } }) {
  if (problems.length === 0) return null;
  return html`
    <${Section} title="Needs attention">
      <div class="stack">${problems.map((one) => html`<${Problem} key=${one.code + one.workload + one.remedy} problem=${one} />`)}</div>
    <//>`;
}

/** @param {{problem: Api.ProblemWithActions}} props */
function Problem({ problem: { level, messages, remedy, actions, workload } }) {
  const said = messages.map((message) => html`<p class="problem-message">${prose(message)}</p>`);
  const hidden = said.splice(said.length > MESSAGES_SHOWN + 1 ? MESSAGES_SHOWN : said.length);
  return html`
    <${Notice} tone=${toneOf(level)}>
      <span class="unseen">${level === "fail" ? "Failure" : "Warning"}</span>
      ${said}
      ${hidden.length > 0 && html`<details><summary>${hidden.length} more</summary>${hidden}</details>`}
      ${remedy && html`<p class="muted">Next: ${prose(remedy)}</p>`}
      <div class="buttons">
        ${actions.map((action, place) => html`<${ActionButton} ...${action} kind=${place ? "" : "primary"} />`)}
        ${workload && html`<a class="button" href=${linkTo("activity/logs", { workload })}>See its log</a>`}
      </div>
    <//>`;
}
