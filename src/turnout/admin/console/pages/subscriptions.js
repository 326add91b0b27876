// Every subscription of the cluster, by default the one that is furthest behind first.

import { h } from "../dom.js";
import { filters, gaps, listingQuery } from "../listing.js";
import { pager, table } from "../table.js";
import { backlogLegend, subscriptionColumns } from "../topic_cells.js";
import { heading } from "../widgets.js";

export const title = () => "Subscriptions";

export const load = (ask, { query }) => ask("/overview/subscriptions", { ...listingQuery(query), withoutConsumers: query.withoutConsumers });

export function render(found, address) {
  const { search, namespace, withoutConsumers } = address.query;
  const columns = subscriptionColumns(found.takenAt, { withTopic: true });
  const empty = search || namespace || withoutConsumers || found.total ? "No subscription matches." : "There are no subscriptions yet.";
  const box = h("input", { type: "checkbox", "data-param": "withoutConsumers", checked: withoutConsumers === "true" });
  return [
    heading(title(), "Every subscription, whether or not its topic is loaded. For a partitioned topic, the figures cover all partitions."),
    gaps(found),
    h(
      "section",
      { class: "card" },
      filters(address, found.namespaces, "Search subscriptions and topics", h("label", {}, box, "Without consumers")),
      table({ columns, rows: found.subscriptions, key: (row) => `${row.topic} ${row.name}`, empty, sortedBy: address }),
      pager(address, found.total),
      backlogLegend(found.subscriptions),
    ),
  ];
}
