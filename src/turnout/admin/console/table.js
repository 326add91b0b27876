// Tables, which may sort and page through the address. On a phone each row becomes a block of labelled values.
// A column is { title, cell(row) } and may have `number`, `wide` (it takes a whole line on a phone) and `sort`.

import { changed } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";

export const PAGE_ROWS = 50;
const NAME_ORDERS = ["topic", "name"];

const pageNumber = (query) => Math.max(1, Number.parseInt(query.page, 10) || 1);
const usualOrder = (sort) => (NAME_ORDERS.includes(sort) ? "asc" : "desc");
const classOf = (column) => (column.number ? "number" : column.wide ? "wide" : "plain");

// What to ask the broker for.
export function pageQuery(query, rows = PAGE_ROWS) {
  const sort = query.sort ?? "backlog";
  return { sort, order: query.order ?? usualOrder(sort), offset: (pageNumber(query) - 1) * rows, limit: rows };
}

function headerCell(column, address) {
  if (!column.sort || !address) return h("th", { scope: "col", class: classOf(column) }, column.title);
  const { sort, order } = pageQuery(address.query);
  const isSorted = sort === column.sort;
  const next = isSorted ? { asc: "desc", desc: "asc" }[order] : usualOrder(column.sort);
  const arrow = isSorted && h("span", { "aria-hidden": "true" }, order === "asc" ? " ↑" : " ↓");
  return h(
    "th",
    { scope: "col", class: `${classOf(column)} sorts`, "aria-sort": isSorted && `${order}ending` },
    h("a", { href: changed(address, { sort: column.sort, order: next, page: "" }) }, column.title, arrow),
  );
}

// With `sortedBy`, an address, the headings are links that sort.
export function table({ columns: given, rows, key, empty, sortedBy }) {
  if (!rows.length) return h("p", { class: "empty" }, empty);
  const columns = given.filter(Boolean);
  const cell = (column, row) => h("td", { class: classOf(column), "data-label": column.title }, column.cell(row));
  const head = h("thead", {}, h("tr", {}, columns.map((column) => headerCell(column, sortedBy))));
  const body = h("tbody", {}, rows.map((row) => h("tr", { "data-key": key(row) }, columns.map((column) => cell(column, row)))));
  return h("div", { class: "table" }, h("table", {}, head, body));
}

export function pager(address, total, rows = PAGE_ROWS) {
  const [page, last] = [pageNumber(address.query), Math.max(1, Math.ceil(total / rows))];
  const step = (text, to) => {
    const exists = to >= 1 && to <= last;
    return h("a", { "data-key": text, class: "button", href: exists && changed(address, { page: to > 1 && to }), "aria-disabled": !exists && "true" }, text);
  };
  const range = page > last ? `There are only ${count(total)}.` : total > 0 && `${count((page - 1) * rows + 1)} to ${count(Math.min(total, page * rows))} of ${count(total)}`;
  return h("nav", { class: "pager", "aria-label": "Pages of the table" }, h("span", { class: "faint" }, range), (last > 1 || page > 1) && [step("Previous", Math.min(last, page - 1)), step("Next", page + 1)]);
}
