// The answer to "may I turn this off?", for a storage cluster or a cluster.

import { h } from "./dom.js";
import { advice, badge, instruction } from "./widgets.js";

export const verdictBadge = ({ safe }) => (safe ? badge("good", "Can be turned off") : badge("info", "Still needed"));

export function verdict({ summary, reasons }) {
  const items = reasons.map((reason) => h("li", { "data-key": reason.cause }, advice(reason)));
  const answer = reasons.length ? summary.replace(reasons[0].cause, "") : summary; // It goes on with the first reason.
  return h("div", { class: "verdict" }, h("p", { class: "summary" }, instruction(answer)), items.length > 0 && h("ul", {}, items));
}
