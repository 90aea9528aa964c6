// Templates. What is put into one is always text, and never markup.

import htm from "htm";
import { h } from "preact";

export const html = htm.bind(h);

/** Joins the class names that are not false. @param {unknown[]} names */
export const classes = (...names) => names.filter(Boolean).join(" ");
