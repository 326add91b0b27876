// The small parts of pages. A state always has a sign and a word, so colour is never all that tells it.

import { h } from "./dom.js";
import { bytes, count, plural } from "./format.js";

const SIGNS = { critical: "✕", warning: "!", good: "✓", info: "i", busy: "›", idle: "–" };

export const sign = (tone) => h("span", { class: `sign ${tone}`, "aria-hidden": "true" }, SIGNS[tone]);
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, sign(tone), text);
export const tag = (text) => h("span", { class: "tag" }, text);
export const faint = (...content) => h("span", { class: "faint" }, content);
export const remark = (...content) => h("div", { class: "remark" }, content);
export const name = (text) => h("span", { class: "name" }, text);
export const link = (href, ...content) => h("a", { href }, content);
export const notice = (tone, ...content) => h("div", { class: `notice ${tone}` }, sign(tone), h("div", {}, content));
export const trouble = (text) => text && h("div", { class: "trouble" }, sign("critical"), h("span", {}, prose(text)));

// The broker puts commands and settings between backticks.
export function prose(text, asCode = (part) => part) {
  const parts = text.split("`");
  return parts.length % 2 ? parts.map((part, at) => (at % 2 ? h("code", {}, asCode(part)) : part)) : text;
}

export function heading(title, ...below) {
  return h("div", { class: "heading" }, h("h1", {}, title), below.length > 0 && h("p", {}, below));
}

export function card(title, ...content) {
  return h("section", { class: "card", "data-key": title, "aria-label": title }, h("h2", {}, title), content);
}

// Each pair is a label and its value.
export function facts(...pairs) {
  const items = pairs.filter(Boolean).map(([label, ...value]) => h("div", { "data-key": label }, h("dt", {}, label), h("dd", {}, value)));
  return h("dl", { class: "facts" }, items);
}

// A shell may be set up for another cluster, such as the other end of a migration, so the command names this one.
function forThisCluster(text) {
  const url = location.origin.includes("[") ? `'${location.origin}'` : location.origin;
  return text.replace(/^turnout admin (?!--admin-url)/, (start) => `${start}--admin-url ${url} `);
}

// Only for cures and verdicts. A cause may quote another cluster's error, whose commands are meant for that cluster.
export const instruction = (text) => prose(text, forThisCluster);

function command(text) {
  const words = forThisCluster(text).split(/( +)/).map((part) => (part.trim() ? h("span", {}, part) : part)); // No line ends inside an option.
  const button = h("button", { type: "button", "data-action": "copy", "aria-label": "Copy the command" }, "Copy");
  return h("div", { class: "command" }, h("code", {}, words), button);
}

// Why something is so, and what to do about it.
export function advice({ cause, cure, command: line, losesData }) {
  const wording = line && cure ? cure.replace(`\`${line}\``, "the command below") : cure;
  return h("div", { class: "advice" }, cause && h("p", {}, prose(cause)), wording && h("p", { class: "cure" }, instruction(wording)), line && losesData && h("p", {}, badge("warning", "This command gives up messages. It is a last resort.")), line && command(line));
}

export function progress({ done, total, unit }) {
  const text = unit === "bytes" ? `${bytes(done)} of ${bytes(total)}` : `${count(done)} of ${plural(total, unit.replace(/s$/, ""))}`;
  return h("span", { class: "progress" }, total > 0 && h("progress", { max: total, value: done, "aria-label": text }), text);
}
