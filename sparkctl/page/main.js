// Starts the page: the sign-in screen until this browser has a token, and then the rest.

import { render } from "preact";
import { html } from "./lib/html.js";
import { useLocation } from "./lib/location.js";
import { useToken } from "./lib/token.js";
import { Shell } from "./shell.js";
import { codeIn, SignIn } from "./sign-in.js";

function Page() {
  const token = useToken();
  useLocation();
  const code = codeIn(location.hash);
  return token && !code ? html`<${Shell} key=${token} />` : html`<${SignIn} code=${code} />`;
}

render(html`<${Page} />`, document.body);
