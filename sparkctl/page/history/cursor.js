// The moment that every chart reads out. A pointer, a finger or the arrow keys move it, and a drag zooms in.

import { useState } from "preact/hooks";
import { LEFT, RIGHT } from "./plot.js";

const KEY_STEPS = 60;
const SHORTEST_DRAG_PIXELS = 8;

/** @param {number} since @param {number} until @param {((since: number, until: number) => void) | undefined} onZoom */
export function useCursor(since, until, onZoom) {
  // Both are shares of the axis, from 0 to 1.
  const [share, setShare] = useState(/** @type {number | null} */ (null));
  const [dragFrom, setDragFrom] = useState(/** @type {number | null} */ (null));
  const timeAt = (/** @type {number} */ own) => since + own * (until - since);
  const within = (/** @type {number} */ own) => Math.min(1, Math.max(0, own));
  const boxOf = (/** @type {Event} */ event) => /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
  const shareAt = (/** @type {PointerEvent} */ event) =>
    within((event.clientX - boxOf(event).left - LEFT) / (boxOf(event).width - LEFT - RIGHT));

  const handlers = {
    onPointerMove: (/** @type {PointerEvent} */ event) => setShare(shareAt(event)),
    onPointerDown(/** @type {PointerEvent} */ event) {
      setShare(shareAt(event));
      if (onZoom && event.pointerType === "mouse" && event.button === 0) setDragFrom(shareAt(event));
    },
    onPointerUp(/** @type {PointerEvent} */ event) {
      const [left, right] = [dragFrom ?? shareAt(event), shareAt(event)].sort((a, b) => a - b);
      if ((right - left) * boxOf(event).width > SHORTEST_DRAG_PIXELS) onZoom?.(timeAt(left), timeAt(right));
      setDragFrom(null);
    },
    onPointerLeave(/** @type {PointerEvent} */ event) {
      if (event.pointerType === "mouse") setShare(null);
      setDragFrom(null);
    },
    onKeyDown(/** @type {KeyboardEvent} */ event) {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (direction) setShare(within((share ?? 1) + direction / KEY_STEPS));
      if (event.key === "Escape") setShare(null);
    },
  };
  return { share, dragFrom, time: share === null ? null : timeAt(share), handlers };
}
