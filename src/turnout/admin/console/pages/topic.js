// One topic or partition: its figures and their history, who uses it, its schema and its ledgers.

import { linkTo, topicLink } from "../address.js";
import { h } from "../dom.js";
import { finding } from "../finding.js";
import { bytes, count, dateTime, plural, rate } from "../format.js";
import { gaps } from "../listing.js";
import { plot } from "../plot.js";
import { storageStrip, swatch } from "../storage_strip.js";
import { pageQuery, pager, table } from "../table.js";
import { backlog, backlogLegend, countsUnacked, live, stateTag, storageSize, subscriptionColumns, topicColumns } from "../topic_cells.js";
import { badge, card, facts, faint, link, name, notice, prose, remark, tag } from "../widgets.js";
import { loadMessages, messagesCard } from "./topic_messages.js";

const PARTITION_ROWS = 20;
const FOLDED_FROM_ROWS = 8;
const SCHEMA_KEPT_MS = 30_000; // Reading a schema reads storage, and it seldom changes.
const UNCLOSED = " Its last broker stopped without closing it, so they leave out its newest ledger. A peek at its messages loads it.";
const PARTITION = /^(.*)-partition-(\d+)$/s;

export const title = ({ parts }) => parts[4];

async function loadSchema(ask, path, before) {
  if (before && Date.now() - before.at < SCHEMA_KEPT_MS) return before;
  const found = await ask(`/schemas/${path}/schemas`).then(({ getSchemaResponses }) => ({ versions: getSchemaResponses }), (error) => ({ error }));
  return { ...found, at: Date.now() };
}

export async function load(ask, address, caller, before) {
  const [, domain, ...names] = address.parts;
  const path = names.map(encodeURIComponent).join("/");
  const schema = loadSchema(ask, path, before?.schema);
  const [topic, messages, health] = await Promise.all([
    ask(`/overview/${domain}/${path}`, pageQuery(address.query, PARTITION_ROWS)),
    domain === "persistent" && loadMessages(ask, path, address, before?.messages),
    ask("/health").catch(() => ({ findings: [] })), // The topic's own problem is then shown instead.
  ]);
  const isOwn = ({ link: about }) => about?.type === "topic" && [about.name, about.name.match(PARTITION)?.[1]].includes(topic.summary.topic);
  return { topic, messages, schema: await schema, findings: health.findings.filter(isOwn) };
}

function header({ summary }, { parts }) {
  const namespace = parts.slice(2, 4).join("/");
  const whole = summary.topic.match(PARTITION)?.[1];
  return h(
    "div",
    { class: "heading" },
    h("p", { class: "trail" }, link(linkTo(["topics"]), "Topics"), " / ", link(linkTo(["topics"], { namespace }), namespace), whole && [" / ", link(topicLink(whole), name(parts[4].match(PARTITION)[1]))]),
    h("h1", {}, name(parts[4])),
    h("p", {}, name(summary.topic), summary.partitions > 0 && tag(plural(summary.partitions, "partition")), stateTag(summary.state)),
  );
}

function overview({ summary, history, takenAt }) {
  const rates = [{ label: "In", field: "msgRateIn" }, { label: "Out", field: "msgRateOut" }];
  const behind = [{ label: summary.partitions ? "Sum of each partition's largest backlog" : "Subscription furthest behind", field: "backlog" }];
  const noSamples = `A broker takes a sample every ${history.intervalSeconds} seconds while the topic is loaded, and has none from the last ${history.spanSeconds / 60} minutes.`;
  return h(
    "section",
    { class: "card", "aria-label": "Figures" },
    facts(
      ["Backlog", backlog(summary.backlog), summary.furthestBehind && remark(name(summary.furthestBehind))],
      ["In/s", live(summary, rate(summary.msgRateIn)), summary.state !== "unknown" && remark(`${bytes(summary.msgThroughputIn)}/s`)],
      ["Out/s", live(summary, rate(summary.msgRateOut))],
      ["Size", storageSize(summary)],
      ["Broker", h("div", { class: "small" }, summary.brokers.length ? summary.brokers.map((id) => h("div", {}, id)) : live(summary, "none"))],
      Object.keys(summary.entriesByStorage).length > 0 && ["Stored on", h("div", { class: "small" }, storageStrip(summary.entriesByStorage))],
    ),
    history.samples.length
      ? h(
          "div",
          { class: "plots" },
          plot({ title: "Messages a second", lines: rates, format: rate, history, endAt: takenAt }),
          plot({ title: "Backlog", lines: behind, format: count, history, endAt: takenAt }),
        )
      : h("p", { class: "empty" }, `There is nothing to plot yet. ${noSamples}`),
  );
}

// A long table is folded away, and says how much of the whole it has.
function listed(rows, total, noun, drawn) {
  const part = rows.length < total && h("p", { class: "legend" }, `This shows ${count(rows.length)} of ${plural(total, noun)}.`);
  return rows.length > FOLDED_FROM_ROWS ? h("details", {}, h("summary", {}, plural(total, noun)), drawn, part) : [drawn, part];
}

function clients(rows, total, noun, { summary }, ...own) {
  const columns = [
    { title: "Name", wide: true, cell: (row) => [row.name ? name(row.name) : faint("unnamed"), row.blocked && [" ", badge("warning", "Blocked by unacked messages")]] },
    ...own,
    summary.partitions > 0 && { title: "Partition", number: true, cell: (row) => row.partition },
    { title: "Address", cell: (row) => row.address.replace(/^\//, "") },
    { title: "Client", cell: (row) => name(row.clientVersion) },
    { title: "Connected", cell: (row) => dateTime(row.connectedSince) },
  ];
  const key = (row) => [row.address, row.partition, row.subscription, row.name].join(" ");
  const empty = summary.state === "unknown" ? `No ${noun} is known.` : `No ${noun} is connected.`;
  return listed(rows, total, noun, table({ columns, rows, key, empty }));
}

function subscriptions({ subscriptions: rows, summary, takenAt }) {
  const columns = subscriptionColumns(takenAt, { withTopic: false });
  const all = link(linkTo(["subscriptions"], { search: summary.topic }), `See all ${plural(summary.subscriptions, "subscription")}`);
  return [table({ columns, rows, key: (row) => row.name, empty: "It has no subscription." }), backlogLegend(rows), rows.length < summary.subscriptions && all];
}

function partitions({ partitions: rows, summary }, address) {
  const columns = topicColumns("Partition", (row) => link(topicLink(row.topic), `Partition ${row.topic.match(PARTITION)[2]}`));
  return [table({ columns, rows, key: (row) => row.topic, empty: "This page has no partition.", sortedBy: address }), pager(address, summary.partitions, PARTITION_ROWS)];
}

function indented(text) {
  try {
    return JSON.stringify(JSON.parse(text), null, 2);
  } catch {
    return text;
  }
}

function schemas({ versions, error }) {
  if (error) return notice("warning", error.message);
  if (!versions.length) return h("p", { class: "empty" }, "It has no schema, so its messages are plain bytes.");
  return versions.toReversed().map(({ version, type, timestamp, data }) => {
    const label = h("summary", {}, `Version ${version}`, tag(type), " ", faint(dateTime(timestamp)));
    return h("details", { "data-key": version }, label, h("pre", { tabindex: 0 }, indented(data) || "This type needs no definition."));
  });
}

function ledgers({ ledgers: rows, ledgerCount }) {
  const columns = [
    { title: "Ledger", wide: true, cell: (row) => [row.ledgerId, row.offloaded && tag("offloaded")] },
    { title: "Stored on", cell: (row) => [swatch(row.storage), row.storage] },
    { title: "Entries", number: true, cell: (row) => count(row.entries) },
    { title: "Messages", number: true, cell: (row) => count(row.messages) },
    { title: "Size", number: true, cell: (row) => bytes(row.entries === null ? null : row.size) },
    { title: "Closed", cell: (row) => (row.sealedAt ? dateTime(row.sealedAt) : "still open") },
  ];
  return listed(rows, ledgerCount, "ledger", table({ columns, rows: rows.toReversed(), key: (row) => row.ledgerId, empty: "Nothing has been written to it." }));
}

export function render({ topic, schema, messages, findings }, address) {
  const { summary } = topic;
  if (summary.state === "migrated") {
    const moves = link(linkTo(["moves"]), "See the moves.");
    return [header(topic, address), notice("info", "This topic has moved to another cluster, whose console shows its subscriptions and figures. ", moves)];
  }
  const isPersistent = address.parts[1] === "persistent";
  const flow = (text) => ({ title: text, number: true, cell: (row) => rate(row.msgRate) });
  const consumerColumns = [
    { title: "Subscription", cell: (row) => name(row.subscription) },
    flow("Out/s"),
    { title: "Unacked", number: true, cell: (row) => count(countsUnacked(topic.subscriptions.find((it) => it.name === row.subscription)) ? row.unackedMessages : null) },
    { title: "Permits", number: true, cell: (row) => count(row.availablePermits) },
  ];
  return [
    header(topic, address),
    gaps(topic),
    findings.map((it) => finding(it)),
    summary.problem && !findings.length && notice("critical", prose(summary.problem)),
    summary.state === "unloaded" && notice("info", "No broker has this topic loaded, so it has no clients. Its figures come from the metadata store.", summary.endUnknown && UNCLOSED),
    overview(topic),
    card("Subscriptions", subscriptions(topic)),
    summary.partitions > 0 && card("Partitions", partitions(topic, address)),
    card("Consumers", clients(topic.consumers, summary.consumers, "consumer", topic, ...consumerColumns)),
    card("Producers", clients(topic.producers, summary.producers, "producer", topic, flow("In/s"))),
    isPersistent && messagesCard(messages, topic, address),
    card("Schema", schemas(schema)),
    isPersistent && !summary.partitions && card("Ledgers", ledgers(topic)),
  ];
}
