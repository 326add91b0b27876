// A bar that shows which storage clusters hold a topic's entries, oldest first, with their names below it.

import { h, svg } from "./dom.js";
import { count } from "./format.js";

const COLOURS = 6;
const LEAST_SHARE = 0.03; // A storage cluster that has only an empty open ledger is still seen.
const seen = [];

function colour(storage) {
  if (!seen.includes(storage)) seen.push(storage);
  return `fill-${seen.indexOf(storage) % COLOURS}`;
}

export const swatch = (storage) => h("span", { class: `swatch ${colour(storage)}`, "aria-hidden": "true" });

export function storageStrip(entriesByStorage) {
  const parts = Object.entries(entriesByStorage);
  const total = parts.reduce((sum, [, entries]) => sum + entries, 0) || 1;
  let end = 0;
  const bars = parts.map(([storage, entries]) => {
    const width = Math.max(LEAST_SHARE, entries / total);
    return svg("rect", { class: colour(storage), x: (end += width) - width, width, height: 1 }, svg("title", {}, `${count(entries)} entries on ${storage}`));
  });
  const strip = parts.length > 1 && svg("svg", { class: "strip", viewBox: `0 0 ${end} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, bars);
  return parts.length > 0 && h("div", {}, parts.map(([storage]) => h("span", { class: "stored-on" }, swatch(storage), storage)), strip);
}
