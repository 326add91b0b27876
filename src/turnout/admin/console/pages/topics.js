// Every topic of the cluster, searched, sorted and paged by the broker.

import { h } from "../dom.js";
import { filters, gaps, listingQuery } from "../listing.js";
import { pager, table } from "../table.js";
import { backlogLegend, topicColumns, topicName } from "../topic_cells.js";
import { heading } from "../widgets.js";

export const title = () => "Topics";

export const load = (ask, { query }) => ask("/overview/topics", listingQuery(query));

export function render(found, address) {
  const columns = topicColumns("Topic", (row) => topicName(row.topic));
  const empty = address.query.search || address.query.namespace || found.total ? "No topic matches." : "There are no topics yet.";
  return [
    heading(title(), "A topic's backlog is that of its subscription that is furthest behind. Rates are in messages a second."),
    gaps(found),
    h(
      "section",
      { class: "card" },
      filters(address, found.namespaces, "Search topics"),
      table({ columns, rows: found.topics, key: (row) => row.topic, empty, sortedBy: address }),
      pager(address, found.total),
      backlogLegend(found.topics),
    ),
  ];
}
