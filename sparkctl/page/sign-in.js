// Trades the code of a one-time link for this browser's token.

import { useEffect, useState } from "preact/hooks";
import { ask } from "./lib/api.js";
import { html } from "./lib/html.js";
import { replaceWith } from "./lib/location.js";
import { currentToken, setToken } from "./lib/token.js";
import { TextField } from "./parts/controls.js";
import { Failure } from "./parts/loaded.js";

/** @param {string} link */
export const codeIn = (link) => link.match(/#code=([\w-]+)/)?.[1];

/** @param {string} code */
async function signIn(code) {
  const earlier = currentToken();
  setToken((await ask("POST /web/session", {}, code)).token);
  // Nothing has the earlier token any more, so it should not stay in the list of devices.
  if (earlier) ask("DELETE /web/session", {}, earlier).catch(() => {});
}

/** @param {{code?: string}} props The code in the address, if there is one. */
export function SignIn({ code }) {
  const [link, setLink] = useState(code ? location.href : "");
  const [error, setError] = useState();
  useEffect(() => {
    document.title = "Sign in · sparkctl";
    // Either way the code leaves the address, and a browser that was signed in stays so.
    if (code)
      signIn(code)
        .catch(setError)
        .finally(() => replaceWith(""));
  }, [code]);

  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    signIn(codeIn(link) ?? "").catch(setError);
  };
  if (code) return html`<main class="sign-in"><p role="status" class="muted">Signing in…</p></main>`;
  return html`
    <main class="sign-in">
      <form class="card" onSubmit=${submit}>
        <img src="icon.svg" alt="" width="44" height="44" />
        <h1>Sign in to sparkctl</h1>
        <p class="muted">Run this on the controller. Then scan its QR code, or open its link.</p>
        <pre class="command">sparkctl web</pre>
        ${error && html`<${Failure} error=${error} lead="You are not signed in" />`}
        <${TextField} label="Or paste the link" type="text" value=${link} onChange=${setLink} placeholder="…#code=…" />
        <button class="primary" disabled=${!codeIn(link)}>Sign in</button>
      </form>
    </main>`;
}
