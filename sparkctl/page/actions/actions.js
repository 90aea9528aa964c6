// Lets any screen offer an action. Each goes through the same confirmation.

import { createContext } from "preact";
import { useContext, useState } from "preact/hooks";
import { html } from "../lib/html.js";
import { Icon } from "../parts/icon.js";
import { Confirmation } from "./confirmation.js";

const ActionContext = createContext({ mayAct: false, isLive: false, propose: (/** @type {Api.Action} */ _) => {} });

export const useActions = () => useContext(ActionContext);

/** @param {{overview?: Api.Overview, mayAct: boolean, isLive: boolean, children: unknown}} props */
export function Actions({ overview, mayAct, isLive, children }) {
  const [action, propose] = useState(/** @type {Api.Action | null} */ (null));
  return html`
    <${ActionContext.Provider} value=${{ mayAct, isLive, propose }}>${children}<//>
    ${
      action &&
      html`<${Confirmation} action=${action} overview=${overview} isLive=${isLive} onClose=${() => propose(null)} />`
    }`;
}

/**
 * A device that may only look gets no button.
 * @param {Api.Action & {icon?: string, kind?: string, children?: string}} props The children are a shorter label.
 */
export function ActionButton({ label, route, request = {}, icon, kind, children }) {
  const { mayAct, isLive, propose } = useActions();
  if (!mayAct) return null;
  return html`
    <button class=${kind} disabled=${!isLive} aria-label=${label} onClick=${() => propose({ label, route, request })}>
      ${icon && html`<${Icon} name=${icon} />`}${children ?? label}
    </button>`;
}
