// What the lists of topics and of subscriptions share: their filters, and saying what an answer lacks.

import { h } from "./dom.js";
import { plural, sentence } from "./format.js";
import { pageQuery } from "./table.js";
import { name, notice, remark } from "./widgets.js";

export const listingQuery = (query) => ({ search: query.search, namespace: query.namespace, ...pageQuery(query) });

export function filters({ query }, namespaces, placeholder, ...more) {
  const choices = new Set(["", ...namespaces, query.namespace ?? ""]);
  const options = [...choices].map((value) => h("option", { value, selected: value === (query.namespace ?? ""), "data-key": value }, value || "All namespaces"));
  return h(
    "div",
    { class: "filters", role: "search" },
    h("input", { type: "search", "data-param": "search", "aria-label": "Search", placeholder, value: query.search, autocapitalize: "none", spellcheck: "false" }),
    h("select", { "data-param": "namespace", "aria-label": "Namespace" }, options),
    more,
  );
}

export function gaps({ silentBrokers, unreadTopics, joinedWithPulsar }) {
  return [
    silentBrokers.map(({ broker, reason }) =>
      notice("warning", h("strong", {}, "Broker ", name(broker), " gave no figures. "), "Its topics show only what the metadata store knows of them.", remark(sentence(reason))),
    ),
    unreadTopics > 0 && notice("info", `The broker is still reading the records of ${plural(unreadTopics, "unloaded topic")}. Until it has finished, the order may be wrong.`),
    joinedWithPulsar && notice("info", "This cluster is joined with Apache Pulsar. The topics that Pulsar serves show only what the metadata store knows of them."),
  ];
}
