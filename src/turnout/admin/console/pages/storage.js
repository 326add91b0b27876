// The storage clusters and archives, whether each can be turned off, and the backups.

import { h } from "../dom.js";
import { bytes, clockTime, count, duration, plural } from "../format.js";
import { swatch } from "../storage_strip.js";
import { table } from "../table.js";
import { verdict, verdictBadge } from "../verdict.js";
import { badge, card, facts, heading, name, notice, prose, remark, tag } from "../widgets.js";

export const forSuperusers = true;
export const title = () => "Storage";

export const load = (ask) => ask("/overview/storage");

const held = (label, ledgers, size, more = "") => [label, bytes(size), ledgers !== null && remark(plural(ledgers, "ledger"), more)];

function storageCard(it) {
  return h(
    "section",
    { class: "card", "data-key": it.name, "aria-label": it.name },
    h("div", { class: "card-head" }, h("h2", {}, swatch(it.name), name(it.name), tag(it.status.toLowerCase())), it.reachable === false && badge("critical", "Not reachable"), verdictBadge(it.turnOff)),
    h("p", { class: "faint" }, name(it.uri)),
    it.problem && notice("critical", prose(it.problem)),
    facts(
      held("In use", it.ledgers, it.bytes, it.openLedgers > 0 && `, ${count(it.openLedgers)} open`),
      held("Old copies, not deleted yet", it.retiredLedgers, it.retiredBytes),
      held("Lent to other clusters", it.lentLedgers, it.lentBytes),
    ),
    verdict(it.turnOff),
  );
}

function backups({ backups: rows, runningBackups }) {
  const columns = [
    { title: "Location", wide: true, cell: (row) => name(row.location) },
    { title: "Scope", cell: (row) => name(row.scope || "the whole cluster") },
    { title: "Last complete", cell: (row) => (row.lastCompleteAt ? `${duration(row.ageSeconds)} ago` : badge("warning", "Never")) },
    { title: "Latest", wide: true, cell: (row) => [row.latestId, row.missingTopics > 0 && [" ", badge("warning", `Lacks ${plural(row.missingTopics, "topic")}`)]] },
    { title: "Topics", number: true, cell: (row) => count(row.topics) },
    { title: "Size", number: true, cell: (row) => bytes(row.bytes) },
  ];
  return card(
    "Backups",
    runningBackups.map(({ id, scope }) => notice("busy", `Backup ${id} of `, name(scope || "the whole cluster"), " is running.")),
    table({ columns, rows, key: (row) => `${row.location} ${row.scope}`, empty: "No backup has been taken." }),
  );
}

export function render(found) {
  const counted = found.countedAt && ` The ledgers were counted at ${clockTime(found.countedAt)}.`;
  return [heading(title(), "Each storage cluster and archive, what it holds, and whether it can be turned off.", counted), found.storage.map(storageCard), backups(found)];
}
