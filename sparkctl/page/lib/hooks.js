// Hooks that draw a component again when the browser or the time has changed.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

/** Returns a count that rises with each such event. @param {EventTarget} target @param {string} type */
export function useEventCount(target, type) {
  const [count, setCount] = useState(0);
  useLayoutEffect(() => {
    const note = () => setCount((before) => before + 1);
    target.addEventListener(type, note);
    return () => target.removeEventListener(type, note);
  }, [target, type]);
  return count;
}

/** @param {boolean} isNeeded */
export function useEverySecond(isNeeded = true) {
  const [, setTime] = useState(0);
  useEffect(() => {
    const timer = isNeeded ? setInterval(() => setTime(Date.now()), 1000) : undefined;
    return () => clearInterval(timer);
  }, [isNeeded]);
}

/** Returns a ref for an element, and that element's width. @returns {[import("preact").RefObject<HTMLElement | null>, number]} */
export function useWidth() {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry.contentRect.width)));
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return [element, width];
}
