// The screens. All but the first are fetched when they are opened, which keeps the first load small.

import { useEffect, useState } from "preact/hooks";
import { html } from "./lib/html.js";
import { NowScreen } from "./now/screen.js";
import { Placeholder } from "./parts/loaded.js";

/** @typedef {(props: import("./shell.js").ScreenProps) => unknown} View */

/** @param {() => Promise<View>} fetchView @returns {View} */
function whenOpened(fetchView) {
  /** @type {View | undefined} */
  let view;
  return (props) => {
    const [, setFetched] = useState(false);
    const [failure, setFailure] = useState(/** @type {Error | null} */ (null));
    useEffect(() => {
      fetchView().then((fetched) => {
        view = fetched;
        setFetched(true);
      }, setFailure);
    }, []);
    // A browser does not ask again for a module that failed to come, so the daemon's next answer reloads the page.
    useEffect(() => {
      if (failure) location.reload();
    }, [props.overview]);
    return html`<${view ?? Placeholder} ...${props} />`;
  };
}

/** @type {Record<string, {tab: string, view: View}>} */
const SCREENS = {
  now: { tab: "now", view: NowScreen },
  history: { tab: "history", view: whenOpened(async () => (await import("./history/screen.js")).HistoryScreen) },
  incidents: { tab: "history", view: whenOpened(async () => (await import("./history/incident.js")).IncidentScreen) },
  builds: { tab: "builds", view: whenOpened(async () => (await import("./builds/screen.js")).BuildsScreen) },
  activity: { tab: "activity", view: whenOpened(async () => (await import("./activity/screen.js")).ActivityScreen) },
};

/** @param {import("./lib/location.js").Place} place */
export const screenAt = ({ path: [name] }) => SCREENS[Object.hasOwn(SCREENS, name) ? name : "now"];
