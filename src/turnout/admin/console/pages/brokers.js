// The brokers, with their state, their load and the bundles that they own.

import { h } from "../dom.js";
import { bytes, count, dateTime, plural, rate } from "../format.js";
import { table } from "../table.js";
import { badge, heading, notice, prose, remark, tag } from "../widgets.js";

const STATES = {
  serving: ["good", "Serving"],
  "not-ready": ["warning", "Not ready"],
  unresponsive: ["critical", "Not answering"],
  dead: ["critical", "Dead"],
  drained: ["idle", "Drained"],
  leaving: ["busy", "Stopping"],
};
const SHOWN_NAMESPACES = 3;

export const forSuperusers = true;
export const title = () => "Brokers";

export async function load(ask, address, { cluster }) {
  const found = await ask("/overview/brokers");
  const owned = async ({ id, state, bundles }) => {
    if (state === "dead" || !bundles || found.problem) return [];
    // Without the names of its bundles, a broker's row still has their number.
    return Object.keys(await ask(`/brokers/${cluster}/${id}/ownedNamespaces`).catch(() => ({})));
  };
  return { ...found, brokers: await Promise.all(found.brokers.map(async (each) => ({ ...each, owned: await owned(each) }))) };
}

function bundles({ bundles: total, owned }) {
  const spaces = [...Map.groupBy(owned, (bundle) => bundle.slice(0, bundle.lastIndexOf("/")))];
  const lines = spaces.slice(0, SHOWN_NAMESPACES).map(([space, own]) => h("div", { title: own.slice(0, 40).join("\n") }, `${count(own.length)} of ${space}`));
  const more = spaces.length - lines.length;
  return h("div", { class: "bundles" }, count(total), remark(lines, more > 0 && `and ${plural(more, "more namespace")}`));
}

function identity({ id, leader, version, startedAt }) {
  const about = [version && `Version ${version}`, startedAt && `started ${dateTime(startedAt)}`].filter(Boolean).join(", ");
  return [h("strong", {}, id), leader && tag("leader"), remark(about)];
}

const flow = (messages, size) => [rate(messages), size !== null && remark(`${bytes(size)}/s`)];

export function render({ brokers, problem }) {
  const columns = [
    { title: "Broker", wide: true, cell: identity },
    { title: "State", wide: true, cell: (row) => [badge(...(STATES[row.state] ?? ["info", row.state])), row.reason && remark(prose(row.reason))] },
    { title: "Bundles", cell: bundles },
    { title: "Topics", number: true, cell: (row) => count(row.topics) },
    { title: "Producers", number: true, cell: (row) => count(row.producers) },
    { title: "Consumers", number: true, cell: (row) => count(row.consumers) },
    { title: "In/s", number: true, cell: (row) => flow(row.msgRateIn, row.bytesRateIn) },
    { title: "Out/s", number: true, cell: (row) => flow(row.msgRateOut, row.bytesRateOut) },
    { title: "Loop lag", number: true, cell: (row) => (row.loopLagSeconds === null ? count(null) : `${count(row.loopLagSeconds * 1000)} ms`) },
  ];
  return [
    heading(title(), "The figures cover the topics that each broker has loaded. Loop lag is how long work waits for the broker's event loop."),
    problem && notice("critical", prose(problem)),
    h("section", { class: "card" }, table({ columns, rows: brokers, key: (row) => row.id, empty: "No broker is known." })),
  ];
}
