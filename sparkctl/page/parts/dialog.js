// A modal dialog, which is a sheet on a phone. The browser keeps the focus inside it, and Escape closes it.

import { useLayoutEffect, useRef } from "preact/hooks";
import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

/**
 * @param {object} props
 * @param {string} props.title
 * @param {() => void} props.onClose
 * @param {import("preact").ComponentChildren} [props.buttons]
 * @param {import("preact").ComponentChildren} props.children
 */
export function Dialog({ title, onClose, buttons, children }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    return () => dialog?.close(); // which gives the focus back
  }, []);
  const closeIfOutside = (/** @type {Event} */ event) => event.target === element.current && onClose();
  return html`
    <dialog ref=${element} aria-label=${title} onCancel=${onClose} onClick=${closeIfOutside}>
      <header>
        <h2>${title}</h2>
        <button class="quiet" aria-label="Close" onClick=${onClose}><${Icon} name="close" /></button>
      </header>
      <div class="dialog-body">${children}</div>
      ${buttons && html`<footer>${buttons}</footer>`}
    </dialog>`;
}
