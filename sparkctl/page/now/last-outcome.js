// How the last operation ended. The daemon keeps that, so a phone that slept through it still hears.

import { ask } from "../lib/api.js";
import { ago } from "../lib/format.js";
import { html } from "../lib/html.js";
import { usePolled } from "../lib/polling.js";
import { useRemembered } from "../lib/remembered.js";
import { toneOf } from "../parts/badge.js";
import { Icon } from "../parts/icon.js";
import { Notice, prose } from "../parts/text.js";

/** @type {Record<Api.Outcome, [words: string, shownForSeconds: number]>} */
const OUTCOMES = {
  succeeded: ["succeeded", 20],
  cancelled: ["was cancelled", 120],
  refused: ["was refused, and nothing was changed", 600],
  reverted: ["failed, and what ran before came back", 12 * 3600],
  failed: ["failed", 12 * 3600],
};

/** @param {{overview: Api.Overview}} props */
export function LastOutcome({ overview }) {
  const running = overview.operations.map((one) => one.id);
  const { data } = usePolled(() => ask("GET /operations", { limit: 1 }), 10, running);
  const [dismissed, dismiss] = useRemembered("dismissed-operation", "");
  const last = data?.operations[0];
  if (!last?.outcome || !last.ended || dismissed === `${last.began}`) return null;
  const [words, seconds] = OUTCOMES[last.outcome];
  if (overview.time - last.ended > seconds) return null;
  return html`
    <div class="outcome" role="status">
      <${Notice} tone=${toneOf(last.outcome)}>
        <p><strong>${last.headline}</strong> ${words}. <span class="muted">${ago(last.ended)}</span></p>
        ${last.error && last.outcome !== "cancelled" && html`<p class="lines muted">${prose(last.error)}</p>`}
      <//>
      <button class="quiet" aria-label="Dismiss" onClick=${() => dismiss(`${last.began}`)}><${Icon} name="close" /></button>
    </div>`;
}
