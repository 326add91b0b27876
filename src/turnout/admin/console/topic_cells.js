// How topics, subscriptions and backlogs are shown in tables, wherever they appear.

import { topicLink } from "./address.js";
import { h } from "./dom.js";
import { bytes, count, dateTime, duration, plural, rate } from "./format.js";
import { storageStrip } from "./storage_strip.js";
import { badge, faint, link, name, remark, tag, trouble } from "./widgets.js";

const PRECISIONS = {
  exact: ["", "Exactly"],
  estimate: ["≈ ", "About"],
  atLeast: ["≥ ", "At least"],
};
const STATES = { unloaded: "not loaded", partlyLoaded: "partly loaded", unknown: "state unknown", migrated: "migrated" };

export const stateTag = (state) => STATES[state] && tag(STATES[state]);

export function backlog({ messages, entries, precision }) {
  const [mark, words] = PRECISIONS[precision];
  return h("span", { class: "backlog", title: `${words} ${plural(messages, "message")}, in ${plural(entries, "entry")}` }, mark + count(messages));
}

export function backlogLegend(rows) {
  if (!rows.length) return null;
  const has = (precision) => rows.some((row) => row.backlog.precision === precision);
  return h(
    "p",
    { class: "legend" },
    "A backlog is counted in messages.",
    has("estimate") && " ≈ marks an estimate, made from the average size of a batch.",
    has("atLeast") && " ≥ marks a lower bound: some ledgers have no count of their messages, as when their broker died or does not answer.",
  );
}

// Rates and clients are not known of a topic that a silent broker may have, or that another cluster now serves.
export const live = (row, text) => (["unknown", "migrated"].includes(row.state) ? count(null) : text);

export const storageSize = (row) => live(row, `${row.endUnknown ? "≥ " : ""}${bytes(row.storageSize)}`);

export function topicName(topic) {
  const [, domain, namespace, local] = topic.match(/^(.*?):\/\/(.*)\/(.*)$/s);
  return [link(topicLink(topic), h("span", { class: "namespace" }, `${namespace}/`), h("wbr"), name(local)), domain !== "persistent" && tag(domain)];
}

function servedBy({ brokers, state }) {
  return brokers.length ? [faint(brokers.length > 1 ? plural(brokers.length, "broker") : brokers[0]), stateTag(state)] : stateTag(state);
}

// `first` draws the name.
export function topicColumns(title, first) {
  const hasNoBacklogFigure = (row) => row.state === "migrated" || (row.state === "unknown" && !row.subscriptions);
  return [
    { title, sort: "topic", wide: true, cell: (row) => [first(row), row.partitions > 0 && tag(plural(row.partitions, "partition")), trouble(row.problem)] },
    { title: "Backlog", sort: "backlog", number: true, cell: (row) => (hasNoBacklogFigure(row) ? count(null) : [backlog(row.backlog), row.furthestBehind && remark(name(row.furthestBehind))]) },
    { title: "In/s", sort: "msgRateIn", number: true, cell: (row) => live(row, rate(row.msgRateIn)) },
    { title: "Out/s", sort: "msgRateOut", number: true, cell: (row) => live(row, rate(row.msgRateOut)) },
    { title: "Producers", sort: "producers", number: true, cell: (row) => live(row, count(row.producers)) },
    { title: "Consumers", sort: "consumers", number: true, cell: (row) => live(row, count(row.consumers)) },
    { title: "Size", sort: "storageSize", number: true, cell: storageSize },
    { title: "Stored on", cell: (row) => storageStrip(row.entriesByStorage) },
    { title: "Broker", cell: servedBy },
  ];
}

// As in Pulsar, a broker does not count them for a subscription that has one active consumer.
export const countsUnacked = (subscription) => !["Exclusive", "Failover"].includes(subscription?.type);

function consumers(row) {
  return live(row, row.consumers || !row.backlog.messages ? count(row.consumers) : badge("warning", "none"));
}

function lastActive(row, nowAt) {
  if (row.consumers) return "now";
  if (row.state === "unknown") return count(null);
  return row.lastActiveAt ? h("span", { title: dateTime(row.lastActiveAt) }, `${duration((nowAt - row.lastActiveAt) / 1000)} ago`) : faint("not known");
}

export function subscriptionColumns(nowAt, { withTopic }) {
  return [
    { title: "Subscription", sort: "name", wide: true, cell: (row) => [h("strong", {}, name(row.name)), row.type && tag(row.type), !row.durable && tag("reader"), trouble(row.problem)] },
    withTopic && { title: "Topic", sort: "topic", wide: true, cell: (row) => [topicName(row.topic), stateTag(row.state)] },
    { title: "Backlog", sort: "backlog", number: true, cell: (row) => backlog(row.backlog) },
    { title: "Backlog size", sort: "backlogSize", number: true, cell: (row) => live(row, `${row.state !== "loaded" && row.backlog.precision === "atLeast" ? "≥ " : ""}${bytes(row.backlogSize)}`) },
    { title: "Consumers", sort: "consumers", number: true, cell: consumers },
    { title: "Out/s", sort: "msgRateOut", number: true, cell: (row) => live(row, rate(row.msgRateOut)) },
    { title: "Unacked", sort: "unackedMessages", number: true, cell: (row) => live(row, count(countsUnacked(row) ? row.unackedMessages : null)) },
    { title: "Last consumer", sort: "lastActiveAt", number: true, cell: (row) => lastActive(row, nowAt) },
  ];
}
