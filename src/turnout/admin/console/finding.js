// One thing that needs attention, with its cause and its cure.

import { h } from "./dom.js";
import { advice, badge, name } from "./widgets.js";

const SEVERITIES = { critical: "Critical", warning: "Warning" };

// `onward` is a link to the page that has more.
export function finding(it, onward) {
  const subject = it.subject.replace(/^./, (letter) => letter.toUpperCase());
  return h(
    "article",
    { class: `card finding ${it.severity}`, "data-key": `${it.kind} ${it.subject}` },
    h("div", { class: "card-head" }, badge(it.severity, SEVERITIES[it.severity]), h("h2", {}, name(subject)), onward),
    advice(it),
  );
}
