// The first page: what is wrong, why, and what cures it. Below that, who is furthest behind and what is moving.

import { linkTo, topicLink } from "../address.js";
import { h } from "../dom.js";
import { finding } from "../finding.js";
import { clockTime, plural } from "../format.js";
import { gaps } from "../listing.js";
import { table } from "../table.js";
import { backlogLegend, subscriptionColumns } from "../topic_cells.js";
import { card, heading, link, notice, sign } from "../widgets.js";
import { moveTable } from "./moves.js";

const SHOWN_SUBSCRIPTIONS = 5;
const LISTS = { broker: "brokers", storage: "storage", backup: "storage", cluster: "clusters" };

export const title = () => "Overview";

// The findings are shown even when the rest cannot be read, which is when they matter most.
export async function load(ask) {
  const optional = (answer) => answer.catch((error) => ({ error }));
  const [health, behind, moves] = await Promise.all([
    ask("/health"),
    optional(ask("/overview/subscriptions", { limit: SHOWN_SUBSCRIPTIONS })),
    optional(ask("/overview/moves")),
  ]);
  return { health, behind, moves };
}

function linkOf({ link: target }, caller) {
  if (target?.type === "topic") return link(topicLink(target.name), "Open the topic");
  if (target?.type === "move") return link(linkTo(["moves", target.name]), "Open the move");
  return caller.superuser && LISTS[target?.type] && link(linkTo([LISTS[target.type]]), `Open ${LISTS[target.type]}`);
}

function furthestBehind(found) {
  const rows = found.subscriptions.filter((row) => row.backlog.messages);
  return [
    gaps(found),
    table({ columns: subscriptionColumns(found.takenAt, { withTopic: true }), rows, key: (row) => `${row.topic} ${row.name}`, empty: "No subscription is known to have a backlog." }),
    backlogLegend(rows),
    found.total > 0 && h("p", {}, link(linkTo(["subscriptions"]), found.total > 1 ? `See all ${plural(found.total, "subscription")}` : "See the subscription")),
  ];
}

export function render({ health, behind, moves }, address, caller) {
  const { findings } = health;
  const scope = caller.superuser ? `cluster ${health.cluster}` : `${caller.tenants.length > 1 ? "tenants" : "tenant"} ${caller.tenants.join(", ")}`;
  const verdict = findings.length ? `${plural(findings.length, "thing")} ${findings.length > 1 ? "need" : "needs"} attention` : "Nothing needs attention";
  const unfinished = moves.moves?.filter((it) => it.state === "running" || it.state === "waiting") ?? [];
  return [
    heading([!findings.length && sign("good"), verdict], `Checked ${scope} at ${clockTime(health.checkedAt)}.`),
    findings.map((it) => finding(it, linkOf(it, caller))),
    card("Furthest behind", behind.error ? notice("warning", behind.error.message) : furthestBehind(behind)),
    moves.error ? card("Moves under way", notice("warning", moves.error.message)) : unfinished.length > 0 && card("Moves under way", moveTable(unfinished)),
  ];
}
