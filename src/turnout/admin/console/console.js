// Every name is put into the page as a text node, never as markup.

const PAGE_SIZE = 20; // Asking for a topic's stats loads it, so only those on show are asked for.
const REFRESH_MS = 2000;
const STRIP_PARTS = 60;
const SHOWN_NAMESPACES = 3;
const SWITCH_STEPS = ["SWITCH_TRIGGERED", "LIVE_DUAL_READ", "BUILD", "PROMOTE", "ROLLBACK_WINDOW", "CLEANUP", "DONE"];
const ALSO_DRAWN = { brokers: ["links"], moves: ["backups"] };
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];

const byId = (id) => document.getElementById(id);
const view = { page: 0, cluster: null, storages: [], round: 0, timer: 0 };

async function get(path) {
  const token = byId("token").value.trim();
  // A page may not follow a redirect to another broker, so this one asks the owner for it.
  const headers = { Prefer: "no-redirect", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`/admin/v2${path}`, { headers });
  if (response.status === 401) byId("login").hidden = false;
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.reason);
  return answer;
}

function make(kind, properties = {}, ...children) {
  const node = Object.assign(document.createElement(kind), properties);
  node.append(...children);
  return node;
}

const faint = (text) => make("span", { className: "faint" }, text);
const bad = (text) => make("span", { className: "bad" }, text);
const tag = (text) => make("span", { className: "tag" }, text);
const count = (value) => Math.round(value).toLocaleString("en");
const sum = (values) => values.reduce((total, value) => total + value, 0);

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  const [length, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([it]) => seconds >= 2 * it) ?? [1, "s"];
  return `${Math.floor(seconds / length)} ${unit}`;
}

// A heading that starts with # is over numbers.
function table(headings, rows, ifEmpty) {
  if (!rows.length) return faint(ifEmpty);
  const cell = (kind, content, at) => make(kind, { className: headings[at][0] === "#" ? "number" : "" }, content);
  const head = make("tr", {}, ...headings.map((text, at) => cell("th", text.replace("#", ""), at)));
  return make("table", {}, head, ...rows.map((row) => make("tr", {}, ...row.map((it, at) => cell("td", it, at)))));
}

function painted(node, storage) {
  if (!view.storages.includes(storage)) view.storages.push(storage);
  node.style.background = COLOURS[view.storages.indexOf(storage) % COLOURS.length];
  return node;
}

function progress(done, total, text) {
  return make("span", {}, make("progress", { max: total || 1, value: total ? done : 1 }), text);
}

// A phase off the usual way, such as a rollback, has no place in the row of steps.
function phase(name, steps) {
  const at = steps.indexOf(name.replace("_WITH_FAILURES", ""));
  const dots = steps.map((title, n) => make("span", { title, className: n <= at ? "step reached" : "step" }));
  return make("span", { className: "phase" }, ...(at < 0 ? [] : dots), name);
}

function offloadRow({ bytesDone, bytesTotal, waitingFor, failedLedgers, failedLedgerCount }) {
  return [
    "offload to archives",
    "",
    bytesTotal ? progress(bytesDone, bytesTotal, `${bytes(bytesDone)} of ${bytes(bytesTotal)}`) : "",
    failedLedgerCount ? bad(`${count(failedLedgerCount)} ledgers failed: ${failedLedgers[0].reason}`) : (waitingFor ?? ""),
  ];
}

function restoreRow(it) {
  const interrupted = it.state === "INTERRUPTED" && "the restore command to be run again";
  const trouble = it.failures[0] ?? interrupted;
  return [
    `restore from ${it.location}`,
    phase(it.state, ["ADOPTING", "COPYING", "DONE"]),
    it.ledgersLeft ? `${count(it.ledgersLeft)} ledgers left, ${bytes(it.bytesLeft)}` : "",
    trouble ? bad(trouble) : (it.waitingFor ?? ""),
  ];
}

function backups(status) {
  const rows = status.backups.map((it) => [
    it.scope || "the cluster",
    it.location,
    it.lastComplete ? `${duration(it.ageSeconds)} ago` : bad("never"),
    it.latest.missingTopics ? bad(`${it.latest.id} lacks ${count(it.latest.missingTopics)} topics`) : it.latest.id,
    count(it.latest.topics),
    bytes(it.latest.bytes),
  ]);
  rows.push(...status.running.map((it) => [it.scope || "the cluster", "", "", `${it.id} is running`, "", ""]));
  return table(["Scope", "Location", "Last complete", "Latest", "#Topics", "#Size"], rows, "No backup has been taken.");
}

async function moves(show) {
  const [change, migrations, saved] = await Promise.all(["/bookie-clusters/status", "/migrations", "/backups"].map(get));
  show("backups", backups(saved));
  const rows = migrations.reverse().map((it) => [
    `${it.mode} of ${it.scope ?? "the cluster"} to ${it.target}`,
    phase(it.phase, ["PREPARE", "MOVE", it.mode === "drain" ? "DRAIN" : "EVACUATE", "RENAME", "DONE"]),
    progress(it.movedCount, it.topicCount, `${count(it.movedCount)} of ${count(it.topicCount)} topics`),
    it.waitingFor ?? it.topics.flatMap((topic) => topic.waitingFor)[0] ?? (it.remark ? bad(it.remark) : ""),
  ]);
  rows.unshift(...saved.restores.map(restoreRow));
  if (change.offload.bytesTotal || change.offload.failedLedgerCount) rows.unshift(offloadRow(change.offload));
  if (change.operation) {
    const { bytesDone, bytesTotal } = change.progress;
    const failures = [
      change.failedLedgerCount && `${change.failedLedgerCount} ledgers failed`,
      change.failedReads?.length && `${change.failedReads.length} copies failed a read`,
    ].filter(Boolean);
    rows.unshift([
      `storage ${change.operation} from ${change.source} to ${change.target}`,
      phase(change.phase, SWITCH_STEPS),
      progress(bytesDone, bytesTotal, bytesTotal ? `${bytes(bytesDone)} of ${bytes(bytesTotal)}` : "nothing to copy"),
      failures.length ? bad(failures.join(", ")) : (change.waitingFor ?? ""),
    ]);
  }
  return table(["Move", "Phase", "Progress", "Waits for"], rows, "No move, offload or restore has been started.");
}

async function brokers(show) {
  const [names, leader] = await Promise.all([get("/brokers"), get("/brokers/leaderBroker").catch(() => ({}))]);
  view.cluster ??= (await get("/brokers/configuration/runtime")).clusterName;
  document.title = `${view.cluster} - Turnout`;
  show("cluster", view.cluster);
  const replicators = [];
  const rows = names.sort().map(async (name) => {
    try {
      const asked = [get(`/brokers/${name}/stats`), get(`/brokers/${view.cluster}/${name}/ownedNamespaces`)];
      const [stats, owned] = await Promise.all(asked);
      replicators.push(...stats.replication);
      const roles = [name === leader.brokerId && "leader", stats.drained && "drained", stats.leaving && "leaving"];
      const label = make("span", {}, name, ...roles.filter(Boolean).map(tag));
      return [label, bundles(Object.keys(owned)), count(stats.topics), count(stats.msgRateIn), count(stats.msgRateOut)];
    } catch (error) {
      return [name, bad(error.message), "", "", ""];
    }
  });
  const result = table(["Broker", "Bundles", "#Topics", "#In/s", "#Out/s"], await Promise.all(rows), "");
  show("links", links(replicators));
  return result;
}

function bundles(names) {
  const spaces = [...Map.groupBy(names, (name) => name.slice(0, name.lastIndexOf("/")))];
  const shown = spaces.slice(0, SHOWN_NAMESPACES).map(([space, own]) => {
    return make("div", { title: own.slice(0, 40).join("\n") }, `${count(own.length)} of ${space}`);
  });
  const more = spaces.length - shown.length;
  return make("div", {}, ...shown, faint(more ? `and of ${count(more)} more namespaces` : names.length ? "" : "none"));
}

function links(replicators) {
  const rows = [...Map.groupBy(replicators, (it) => it.remoteCluster)].sort().map(([name, all]) => {
    const total = (key) => sum(all.map((it) => it[key]));
    const [up, down] = [total("connected"), total("disconnected")];
    const failure = all.find((it) => it.failure)?.failure ?? "connecting";
    const working = make("span", { className: "good" }, up ? `${count(up)} connected` : "receiving only");
    return [
      name,
      down ? bad(`${count(down)} of ${count(up + down)} down: ${failure}`) : working,
      count(total("msgRateIn")),
      count(total("msgRateOut")),
      count(total("replicationBacklog")),
      `${count(Math.max(...all.map((it) => it.replicationDelayInSeconds)))} s`,
    ];
  });
  return table(["Region", "Replicators", "#In/s", "#Out/s", "#Backlog", "#Lag"], rows, "No loaded topic is replicated.");
}

async function storage() {
  const rows = (await get("/bookie-clusters")).map((it) => [
    make("span", {}, painted(make("span", { className: "swatch" }), it.name), it.name),
    it.status,
    count(it.ledgers),
    bytes(it.bytes),
    bytes(it.retiredBytes),
  ]);
  return table(["Cluster", "Status", "#Ledgers", "#Sealed", "#Old copies"], rows, "");
}

function strip(ledgers) {
  const parts = [];
  for (const ledger of ledgers) {
    const last = parts.at(-1);
    if (last && ledgers.length > STRIP_PARTS && last.bookieCluster === ledger.bookieCluster) last.entries += ledger.entries;
    else parts.push({ ...ledger });
  }
  const spans = parts.map((part) => {
    const span = make("span", { title: `${count(part.entries)} entries on ${part.bookieCluster}` });
    span.style.flexGrow = part.entries + 1;
    return painted(span, part.bookieCluster);
  });
  return make("div", { className: "strip" }, ...spans);
}

async function listNamespaces() {
  const names = (await Promise.all((await get("/tenants")).map((tenant) => get(`/namespaces/${tenant}`)))).flat();
  const select = byId("namespace");
  if (names.join() === [...select.options].map((option) => option.value).join()) return;
  const chosen = select.value || decodeURIComponent(location.hash.slice(1)) || "public/default";
  select.replaceChildren(...names.map((name) => make("option", { value: name, selected: name === chosen }, name)));
}

async function topics(show) {
  await listNamespaces();
  const namespace = byId("namespace").value;
  const all = (namespace ? await get(`/persistent/${namespace}`) : []).map((name) => name.split(`://${namespace}/`)[1]);
  const names = all.filter((name) => name.includes(byId("filter").value));
  view.page = Math.max(0, Math.min(view.page, Math.ceil(names.length / PAGE_SIZE) - 1));
  const first = view.page * PAGE_SIZE;
  const shown = names.slice(first, first + PAGE_SIZE);
  const rows = shown.map(async (name) => {
    const path = `/persistent/${namespace}/${encodeURIComponent(name)}`;
    try {
      const [stats, inner] = await Promise.all([get(`${path}/stats`), get(`${path}/internalStats`)]);
      const backlog = sum(Object.values(stats.subscriptions).map((it) => it.msgBacklog));
      const numbers = [count(stats.msgRateIn), count(stats.msgRateOut), count(backlog), bytes(stats.storageSize)];
      return [name, stats.ownerBroker, ...numbers, strip(inner.ledgers)];
    } catch (error) {
      return [name, "", "", "", "", "", faint(error.message)];
    }
  });
  const headings = ["Topic", "Broker", "#In/s", "#Out/s", "#Backlog", "#Size", "Ledgers, oldest first"];
  const result = table(headings, await Promise.all(rows), "No topic matches.");
  show("range", names.length ? `${count(first + 1)} to ${count(first + shown.length)} of ${count(names.length)}` : "");
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_SIZE >= names.length;
  return result;
}

async function refresh() {
  clearTimeout(view.timer);
  const round = ++view.round;
  const show = (id, content) => round === view.round && byId(id).replaceChildren(content);
  let unreachable = false;
  const panels = Object.entries({ storage, moves, brokers, topics }).map(async ([id, draw]) => {
    try {
      show(id, await draw(show));
    } catch (error) {
      // Each panel fails by itself, since a tenant's admin may read some and not others.
      if (error instanceof TypeError) unreachable = true;
      else for (const each of [id, ...(ALSO_DRAWN[id] ?? [])]) show(each, bad(error.message));
    }
  });
  await Promise.all(panels);
  show("trouble", unreachable ? "The broker does not answer. What you see may be out of date." : "");
  if (round === view.round) view.timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

function turnTo(page) {
  view.page = page;
  refresh();
}

byId("previous").onclick = () => turnTo(view.page - 1);
byId("next").onclick = () => turnTo(view.page + 1);
byId("filter").oninput = () => turnTo(0);
byId("namespace").onchange = (event) => {
  location.hash = event.target.value;
  turnTo(0);
};
byId("token").onchange = refresh;
document.onvisibilitychange = refresh;
refresh();
