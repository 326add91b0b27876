// One move: its steps, what it waits for, and the topics that it covers.

import { linkTo } from "../address.js";
import { h } from "../dom.js";
import { count, dateTime, plural } from "../format.js";
import { table } from "../table.js";
import { topicName } from "../topic_cells.js";
import { advice, card, facts, link, name, progress, prose, remark, sign } from "../widgets.js";
import { MOVE_STATES, moveBadge } from "./moves.js";

export const title = ({ parts }) => `Move ${parts[1]}`;

export const load = (ask, { parts }) => ask(`/overview/moves/${encodeURIComponent(parts[1])}`);

function step({ name: phase, title: text, state, progress: done }, move) {
  const [tone, word] = MOVE_STATES[state] ?? ["info", state];
  const isCurrent = state === "running" || state === "waiting";
  return h(
    "li",
    { class: `step ${state}`, "data-key": phase, "aria-current": isCurrent && "step" },
    sign(state === "waiting" && move.needsAttention ? "warning" : tone),
    h("div", {}, h("strong", {}, text), remark(`${word} · ${phase}`), done && h("div", {}, progress(done))),
  );
}

// The address comes from a stored record, so only a web address becomes a link.
function peerLink({ peerAdminUrl, id, direction, source, target }) {
  const origin = peerAdminUrl?.match(/^https?:\/\/[^/,]+/)?.[0];
  return origin && link(`${origin}/console${linkTo(["moves", id])}`, "See this move on ", name(direction === "incoming" ? source : target));
}

function topics({ topics: rows, topicCount }) {
  const columns = [
    { title: "Topic", wide: true, cell: (row) => (/^[\w-]+:\/\/.+\/./.test(row.topic) ? topicName(row.topic) : name(row.topic)) },
    { title: "State", cell: (row) => row.state },
    rows.some((row) => row.waitingFor.length) && { title: "Waits for", wide: true, cell: (row) => row.waitingFor.map((text) => h("div", {}, prose(text))) },
  ];
  const part = rows.length < topicCount && h("p", { class: "legend" }, `This shows ${count(rows.length)} of ${plural(topicCount, "topic")}, those that wait first.`);
  return card("Topics", table({ columns, rows, key: (row) => row.topic }), part);
}

export function render(move) {
  const tone = move.state === "failed" ? "critical" : move.needsAttention ? "warning" : "";
  const small = (label, value) => value && [label, h("div", { class: "small" }, name(value))];
  return [
    h("div", { class: "heading" }, h("p", { class: "trail" }, link(linkTo(["moves"]), "Moves")), h("h1", {}, name(move.title))),
    h(
      "section",
      { class: `card finding ${tone}`, "aria-label": "State" },
      h("div", { class: "card-head" }, moveBadge(move), h("h2", {}, prose(move.summary))),
      advice({ ...move, cause: move.reason !== move.summary && move.reason }),
    ),
    card(
      "Details",
      facts(small("Id", move.id), small("From", move.source), small("To", move.target), small("Scope", move.scope), small("Mode", move.mode), small("Phase", move.phase), small("Started", move.startedAt && dateTime(move.startedAt))),
      move.peerAdminUrl && h("p", {}, peerLink(move)),
    ),
    move.steps.length > 0 && card("Steps", h("ol", { class: "steps" }, move.steps.map((each) => step(each, move)))),
    move.topics.length > 0 && topics(move),
  ];
}
