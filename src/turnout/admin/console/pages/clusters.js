// This cluster and those that it replicates with or migrates to and from, and whether each can be turned off.

import { h } from "../dom.js";
import { count, duration, rate } from "../format.js";
import { verdict, verdictBadge } from "../verdict.js";
import { badge, facts, heading, name, notice, prose, remark, tag } from "../widgets.js";

const RELATIONS = { replication: "replication", "migration-source": "source of a migration", "migration-target": "target of a migration" };

export const forSuperusers = true;
export const title = () => "Clusters";

export const load = (ask) => ask("/overview/clusters");

function replicators({ connected, disconnected }) {
  if (disconnected) return badge("critical", `${count(disconnected)} of ${count(connected + disconnected)} down`);
  return connected ? badge("good", `${count(connected)} connected`) : badge("idle", "Receiving only");
}

function replication(it) {
  return [
    it.failure && notice("critical", "Replication is failing: ", prose(it.failure)),
    facts(
      ["Replicators", replicators(it)],
      ["Backlog", count(it.backlog), remark("entries to send")],
      ["Lag", duration(it.delaySeconds)],
      ["In/s", rate(it.msgRateIn)],
      ["Out/s", rate(it.msgRateOut)],
    ),
  ];
}

function clusterCard(it) {
  const tags = [it.local && "this cluster", ...it.relations.map((relation) => RELATIONS[relation] ?? relation)].filter(Boolean).map(tag);
  // Others may need a cluster that this one does not, so only the verdict on this one is about turning it off.
  const answer = it.local || !it.turnOff.safe ? verdictBadge(it.turnOff) : badge("good", "Not needed by this cluster");
  return h(
    "section",
    { class: "card", "data-key": it.name, "aria-label": it.name },
    h("div", { class: "card-head" }, h("h2", {}, name(it.name), tags), answer),
    it.adminUrl && h("p", { class: "faint" }, name(it.adminUrl)),
    it.replication && replication(it.replication),
    verdict(it.turnOff),
  );
}

export function render({ clusters }) {
  return [heading(title(), "This cluster and the others that it knows, the replication between them, and whether each can be turned off."), clusters.map(clusterCard)];
}
