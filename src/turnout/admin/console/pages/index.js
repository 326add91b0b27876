// The pages, and which of them an address names. Each page's module exports:
//   title(address)                       for its heading, its tab and the browser
//   load(ask, address, caller, before)   reads what it shows; `before` is what it read last time, if anything
//   render(data, address, caller)        makes its nodes, and does nothing else
//   forSuperusers                        if a tenant's admin may not see it

import { heading, link } from "../widgets.js";
import * as attention from "./attention.js";
import * as brokers from "./brokers.js";
import * as clusters from "./clusters.js";
import * as move from "./move.js";
import * as moves from "./moves.js";
import * as storage from "./storage.js";
import * as subscriptions from "./subscriptions.js";
import * as topic from "./topic.js";
import * as topics from "./topics.js";

export const TABS = { "": attention, topics, subscriptions, brokers, moves, storage, clusters };

const missing = {
  title: () => "No such page",
  load: async () => null,
  render: () => heading("No such page", "The console has no page at this address. ", link("#/", "Go to the overview.")),
};

export function pageAt({ parts }) {
  const [first = ""] = parts;
  if (first === "topics" && parts.length === 5 && /^(non-)?persistent$/.test(parts[1])) return topic;
  if (first === "moves" && parts.length === 2) return move;
  return parts.length <= 1 && Object.hasOwn(TABS, first) ? TABS[first] : missing;
}

export function refusalOf(page, { superuser, role, tenants }) {
  if (superuser) return null;
  if (!tenants.length) return `The role ${role} is neither a superuser nor the admin of a tenant, so the console has nothing to show it.`;
  return page.forSuperusers ? `This page is for superusers. The role ${role} is an admin of ${tenants.join(", ")}.` : null;
}
