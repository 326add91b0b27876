// The console's entry. It loads the page that the address names, draws it, and does so again every few seconds.
//
//   address.js     the state that the URL holds         dom.js, patch.js   making nodes, and redrawing in place
//   api.js         requests and their deadlines         controls.js        what clicks and typing do
//   login.js       the caller's credentials             frame.js           the header, and the mark on stale figures
//   format.js      numbers, sizes and times             pages/index.js     the pages
//   widgets.js, table.js, plot.js, listing.js, topic_cells.js, storage_strip.js, finding.js, verdict.js   parts of pages

import { currentAddress, rememberedScroll } from "./address.js";
import { get } from "./api.js";
import { listenToControls, showAddressInControls } from "./controls.js";
import { h } from "./dom.js";
import { drawFreshness, drawHeader } from "./frame.js";
import { loginForm } from "./login.js";
import { pageAt, refusalOf } from "./pages/index.js";
import { patch } from "./patch.js";
import { heading, notice } from "./widgets.js";

const REFRESH_MS = 3000;
const REMEMBERED_VIEWS = 20;

const main = document.getElementById("main");
const views = new Map(); // The last answer for each address, so that Back shows something at once.
let caller = null;
let shown = null; // The view on the screen, unless that has a message instead.
let failure = null;
let loading = new AbortController();
let askedAt = 0;
let timer = 0;
let arriving = null; // What the first drawing after a navigation has still to do.

function draw(key, title, ...content) {
  document.title = [title, caller?.cluster, "Turnout"].filter(Boolean).join(" - ");
  patch(main, h("div", { "data-key": key, class: "page" }, content));
}

function drawMessage(key, title, ...content) {
  shown = null;
  draw(key, title, heading(title), content);
}

function drawView(view) {
  const page = pageAt(view.address);
  shown = view;
  draw(view.address.path, page.title(view.address), page.render(view.data, view.address, caller));
  if (!arriving) return;
  if (arriving.focus) main.focus({ preventScroll: true });
  if (arriving.scroll !== undefined) scrollTo(0, arriving.scroll);
  arriving = null;
}

function drawFailure(error, address) {
  if (error.status === 401) {
    caller = shown = null;
    views.clear();
    draw("login", "Sign in", loginForm(error));
  } else if (error.status >= 400 && error.status < 500) {
    drawMessage("refused", pageAt(address).title(address), notice("warning", error.message));
  } else if (shown) {
    failure = error;
  } else {
    drawMessage("failed", pageAt(address).title(address), notice("critical", error.message, " The console keeps trying."));
  }
}

async function load(address, signal) {
  const ask = (path, query) => get(path, query, signal);
  caller ??= await ask("/overview/caller");
  drawHeader(caller, address);
  const page = pageAt(address);
  const refusal = refusalOf(page, caller);
  if (refusal) return drawMessage("refused", page.title(address), notice("info", refusal));
  if (!shown && !main.querySelector("[data-key=failed], [data-key=refused]")) drawLoading(address);
  const before = shown?.address.path === address.path ? shown.data : null;
  const view = { address, data: await page.load(ask, address, caller, before), at: Date.now() };
  signal.throwIfAborted();
  views.delete(address.text);
  views.set(address.text, view);
  if (views.size > REMEMBERED_VIEWS) views.delete(views.keys().next().value);
  failure = null;
  drawView(view);
}

function drawLoading(address) {
  drawMessage("loading", pageAt(address).title(address), h("p", { class: "faint" }, "Loading…"));
}

async function refresh() {
  clearTimeout(timer);
  loading.abort();
  askedAt = Date.now();
  const { signal } = (loading = new AbortController());
  const address = currentAddress();
  try {
    await load(address, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === undefined) reportError(error); // A fault of the console itself.
    drawFailure(error, address);
    if (error.status === 401) return drawFrame();
  }
  drawFrame();
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

function drawFrame() {
  drawHeader(caller, currentAddress());
  drawFreshness(shown?.at, askedAt, failure);
}

function navigate() {
  const address = currentAddress();
  const isSamePage = shown?.address.path === address.path;
  const arrival = { focus: !isSamePage && caller !== null, scroll: rememberedScroll() ?? (isSamePage ? undefined : 0) };
  arriving = arrival;
  if (views.has(address.text)) drawView(views.get(address.text));
  else if (!isSamePage) drawLoading(address);
  showAddressInControls(address);
  refresh();
  drawFrame();
}

function startAfresh() {
  caller = shown = failure = null;
  views.clear();
  refresh();
}

listenToControls({ onAddress: refresh, onLogin: startAfresh });
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => drawFreshness(shown?.at, askedAt, failure), 1000);
navigate();
