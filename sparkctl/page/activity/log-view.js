// The end of one rank's log. It is read again every two seconds, so a flood of lines cannot pile up here.

import { useLayoutEffect, useState } from "preact/hooks";
import { ask } from "../lib/api.js";
import { dotted } from "../lib/format.js";
import { useWidth } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { usePolled } from "../lib/polling.js";
import { Icon } from "../parts/icon.js";
import { loaded } from "../parts/loaded.js";
import { Notice, prose } from "../parts/text.js";

const LINES = 400;
const LONGEST_LINE = 4000;
const NEAR_THE_END_PIXELS = 24;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are a terminal's codes for colour
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** @param {{generation: Api.Generation, rank: Api.LoggedRank}} props */
export function LogView({ generation: { workload, generation, running }, rank: { rank, node } }) {
  const polled = usePolled(() => ask("GET /logs", { workload, generation, rank, lines: LINES }), running ? 2 : 120);
  return loaded(polled, ({ logs }) => {
    const [{ failure, error } = { failure: null, error: null }] = logs;
    return html`
      ${failure && html`<${Notice} tone="bad"><p class="lines"><strong>Generation ${generation} failed:</strong> ${prose(failure)}</p><//>`}
      ${
        error
          ? html`<${Notice} tone="warn"><p><strong>This log cannot be read:</strong> ${prose(error)}</p><//>`
          : html`<${Lines} lines=${logs.flatMap((one) => one.lines)} title=${dotted(node, generation && `generation ${generation}`)} running=${running} />`
      }`;
  });
}

/** While the reader has scrolled up, the text stands still. @param {{lines: string[], title: string, running: boolean}} props */
function Lines({ lines, title, running }) {
  const [element, width] = useWidth(); // lines wrap anew when a phone is turned
  const [held, setHeld] = useState(/** @type {string[] | null} */ (null));
  const shown = (held ?? lines).map((line) => line.slice(0, LONGEST_LINE).replace(TERMINAL_CODES, ""));
  useLayoutEffect(() => {
    if (!held) element.current?.scrollTo(0, element.current.scrollHeight);
  }, [held, width, shown.join("\n")]);

  function holdUnlessAtTheEnd() {
    const { scrollHeight, scrollTop, clientHeight } = /** @type {HTMLElement} */ (element.current);
    setHeld(scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PIXELS ? null : (held ?? lines));
  }
  const state = running ? (held ? "Held while you read" : "Following") : "Ended";
  return html`
    <div class="card flush log">
      <header>
        <small>${dotted(state, title, lines.length >= LINES && `the last ${LINES} lines`)}</small>
        ${held && html`<button class="quiet" onClick=${() => setHeld(null)}><${Icon} name="down" />To the end</button>`}
      </header>
      <div class="log-lines" ref=${element} tabindex="0" role="log" aria-live="off" aria-label="Log" onScroll=${holdUnlessAtTheEnd}>
        ${shown.length ? shown.map((line) => html`<p>${line}</p>`) : html`<p class="muted">It has printed nothing.</p>`}
      </div>
    </div>`;
}
