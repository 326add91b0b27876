// Every move that this cluster takes part in: storage switches, migrations, offloads, restores and a takeover.

import { linkTo } from "../address.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { table } from "../table.js";
import { badge, heading, link, name, progress, prose, remark, tag } from "../widgets.js";

// For moves and for their steps. Only what has succeeded is green.
export const MOVE_STATES = {
  running: ["busy", "Running"],
  waiting: ["info", "Waiting"],
  done: ["good", "Done"],
  failed: ["critical", "Failed"],
  cancelled: ["idle", "Cancelled"],
  pending: ["idle", "Not started"],
  skipped: ["idle", "Skipped"],
};

export const title = () => "Moves";

export const load = (ask) => ask("/overview/moves");

export function moveBadge({ state, phase, needsAttention }) {
  if (phase === "ROLLED_BACK") return badge("idle", "Rolled back");
  const [tone, text] = MOVE_STATES[state] ?? ["info", state];
  return badge(needsAttention && tone !== "critical" ? "warning" : tone, text);
}

export function moveTable(rows, empty) {
  const about = (row) => [link(linkTo(["moves", row.id]), name(row.title)), row.direction && tag(row.direction), row.startedAt && remark(name(row.id), `, started ${dateTime(row.startedAt)}`)];
  const columns = [
    { title: "Move", wide: true, cell: about },
    { title: "State", cell: (row) => [moveBadge(row), remark(row.phase)] },
    rows.some((row) => row.progress) && { title: "Progress", cell: (row) => row.progress && progress(row.progress) },
    { title: "Where it stands", wide: true, cell: (row) => [prose(row.summary), row.reason && row.reason !== row.summary && remark(prose(row.reason))] },
  ];
  return table({ columns, rows, key: (row) => row.id, empty });
}

export function render({ moves }, address, { superuser, tenants }) {
  const [about, empty] = superuser
    ? ["Storage switches, migrations to and from other clusters, offloads and restores.", "No move, offload or restore has been started."]
    : [`Migrations of ${tenants.join(", ")} to and from other clusters. Only a superuser sees the moves of the whole cluster and of its storage.`, "No such migration has been started."];
  return [heading(title(), `${about} Moves that are under way come first.`), h("section", { class: "card" }, moveTable(moves, empty))];
}
