// The time by the daemon's clock, since a phone's may differ.

let offset = 0;

export const now = () => Date.now() / 1000 + offset;

/** @param {number} time What the daemon's clock has just said. */
export function setClock(time) {
  offset = time - Date.now() / 1000;
}
