// What surrounds every page: the header with its tabs, and the warning that the figures are out of date.

import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { clockTime, duration } from "./format.js";
import { isSignedIn } from "./login.js";
import { TABS, refusalOf } from "./pages/index.js";
import { patch } from "./patch.js";
import { notice } from "./widgets.js";

const STALE_MS = 12_000;
const GRACE_MS = 1000; // Back shows an old view at once, and its new figures are usually there a moment later.

function tabs(caller, address) {
  const links = Object.entries(TABS)
    .filter(([, page]) => !refusalOf(page, caller))
    .map(([name, page]) => {
      const current = (address.parts[0] ?? "") === name && "page";
      return h("a", { href: linkTo([name]), "aria-current": current, "data-key": name }, page.title());
    });
  return h("nav", { "aria-label": "Pages" }, links);
}

export function drawHeader(caller, address) {
  const name = h("span", { class: "brand" }, h("a", { href: "#/" }, "Turnout"), caller && h("span", { title: "The cluster" }, caller.cluster));
  const who = h(
    "span",
    { class: "who" },
    caller?.role && h("span", { class: "name" }, caller.role),
    caller && isSignedIn() && h("button", { type: "button", "data-action": "sign-out" }, "Sign out"),
  );
  patch(document.getElementById("header"), h("div", { class: "bar" }, name, caller && tabs(caller, address), who));
}

export function drawFreshness(shownAt, askedAt, failure) {
  const ageMs = Date.now() - shownAt;
  const isStale = Boolean(shownAt && (failure || (ageMs > STALE_MS && Date.now() - askedAt > GRACE_MS)));
  document.body.classList.toggle("stale", isStale);
  const warning = () =>
    notice(
      "warning",
      h("strong", {}, `Out of date. These figures are from ${clockTime(shownAt)}`),
      h("span", { "aria-hidden": "true" }, `, ${duration(ageMs / 1000)} ago`), // A screen reader would repeat it every second.
      ". ",
      failure ? `${failure.message} The console keeps trying.` : "The console is waiting for the broker.",
    );
  patch(document.getElementById("freshness"), isStale && warning());
}
