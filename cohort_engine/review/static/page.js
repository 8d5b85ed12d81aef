// Ties the parts together: what each key and button does.

import * as api from "./api.js";
import { askReason } from "./ask.js";
import { byId, clamp, make } from "./dom.js";
import { Draft } from "./draft.js";
import { Locator, MAPS } from "./locator.js";
import { drawPanel, repeatsOf, titleOf } from "./panel.js";
import { Queue } from "./queue.js";
import { Viewer } from "./viewer.js";

const USUAL_REJECTIONS = ["Weak signal", "Motion or blink", "Retina cut off or folded", "Disc off centre or missing", "Surfaces cannot be corrected", "Wrong eye or subject"];
const SWEEP_MS = 5000;

const start = await api.getQueue().catch((error) => {
  fail(error);
  throw error;
});
const { styles } = start;
export const viewer = new Viewer(byId("bscan"), styles, drawControls, fail);
const locator = new Locator(byId("locator"), viewer);
export const queue = new Queue(start, (id) => alone(() => openListed(id)));
const made = []; // In this tab: each one's scan and correction.
let isBusy = false;
let ahead = null; // The next scan, fetched while this one is read.
let sweeper, tablesTimer;

function say(text, { isError = false, stays = isError } = {}) {
  Object.assign(byId("message"), { textContent: text, className: isError ? "error" : "", hidden: !text });
  clearTimeout(say.timer);
  if (!stays) say.timer = setTimeout(() => (byId("message").hidden = true), 2500);
}

function fail(error) {
  say(error.message, { isError: true });
}

// A key pressed while a scan is loading or saving is dropped, so no verdict falls on a scan that was not seen.
async function alone(work) {
  if (isBusy) return;
  stopSweep();
  if (byId("message").className) say("");
  document.body.classList.toggle("busy", (isBusy = true));
  try {
    await work();
  } catch (error) {
    fail(error);
  } finally {
    document.body.classList.toggle("busy", (isBusy = false));
  }
}

function requireNoDraft() {
  if (viewer.draft?.points.length) throw new Error("There are unsaved points. Enter solves through them, and Esc drops them.");
}

async function open(id) {
  requireNoDraft();
  const early = ahead?.id === id && performance.now() < ahead.until && (await ahead.scan);
  const scan = early || (await api.getScan(id));
  viewer.draft = null;
  await viewer.open(scan);
  describe(scan);
  fetchAhead();
}

async function openListed(id) {
  requireNoDraft();
  queue.anchor = id;
  await open(id);
}

function fetchAhead() {
  const id = queue.neighbour(1);
  if (!id || (ahead?.id === id && performance.now() < ahead.until)) return;
  const scan = api.getScan(id).then(async (found) => (await api.getBscan(found, found.first_bscan)) && found);
  ahead = { id, scan: scan.catch(() => null), until: performance.now() + 120_000 };
}

function describe(scan) {
  drawPanel(scan, styles, { open: (id) => alone(() => open(id)), undo: (...which) => alone(() => undo(...which)) });
  queue.show(scan.row.scan_id, scan.siblings);
}

async function step(by) {
  const id = queue.neighbour(by);
  if (id) await openListed(id);
  else say(by > 0 ? "That was the last scan in this list." : "This is the first scan in this list.");
}

async function save(order) {
  const { scan } = viewer;
  const shown = { scan_id: scan.row.scan_id, seen: scan.seen, n_records: scan.history.length };
  const answer = await api.correct({ ...shown, ...order }).catch(async (error) => {
    // If it was refused because the scan has changed, the reviewer must see it as it is now.
    const now = await api.getScan(scan.row.scan_id).catch(() => scan);
    if (now.seen !== scan.seen || now.history.length !== scan.history.length) {
      viewer.draft = null;
      await open(scan.row.scan_id);
    }
    throw error;
  });
  if (order.kind !== "undo") made.push([scan.row.scan_id, answer.correction_id]);
  if (answer.siblings.some((row) => row.scan_id === ahead?.id)) ahead = null;
  viewer.draft = null;
  watchTables();
  if (answer.seen !== scan.seen) return open(scan.row.scan_id);
  describe(Object.assign(scan, answer));
  viewer.draw();
}

async function judge(kind, { asks = false } = {}) {
  if (!viewer.scan) return;
  requireNoDraft();
  const title = titleOf(viewer.scan.row);
  const reason = asks ? await askReason(`Why ${kind} this scan?`, kind === "reject" ? USUAL_REJECTIONS : []) : "";
  if (reason === null) return;
  await save({ kind, reason });
  say(`${kind === "accept" ? "Accepted" : "Rejected"} ${title}. U takes it back.`);
  await step(1);
}

async function choose() {
  if (!viewer.scan || repeatsOf(viewer.scan).length < 2) return say("This scan has no repeat.");
  requireNoDraft();
  await save({ kind: "choose" });
  say(viewer.scan.row.qc === "pass" ? "Chosen among its repeats." : "Chosen. Accept it too, or statistics will leave it out.");
}

async function undo(scanId, correctionId) {
  requireNoDraft();
  if (!scanId) return say("Nothing to undo from this sitting. A scan's history has a button for each correction.");
  if (viewer.scan.row.scan_id !== scanId) await (queue.listed.some((row) => row.scan_id === scanId) ? openListed : open)(scanId);
  await save({ kind: "undo", target: correctionId });
  const place = made.findIndex(([, id]) => id === correctionId);
  if (place >= 0) made.splice(place, 1);
  say("Undone.");
}

function pickTool(target) {
  if (!viewer.scan || (target === "bmo" && viewer.scan.row.pattern === "circle")) return;
  requireNoDraft();
  viewer.draft = viewer.draft?.target === target ? null : new Draft(target, viewer.scan);
  byId("draft-reason").value = "";
  viewer.draw();
}

async function solve() {
  const { draft } = viewer;
  if (draft?.emptied !== undefined) throw new Error(`To take all saved points from B-scan ${draft.emptied}, undo them in the history.`);
  if (!draft?.points.length) return;
  say("Solving…", { stays: true });
  await save({ kind: "points", target: draft.target, points: draft.points, reason: byId("draft-reason").value });
  say("Solved and saved. Look through the B-scans nearby, then accept or reject.");
}

function dropDraft() {
  say("");
  stopSweep();
  if (!isBusy) viewer.draft = null;
  viewer.draw();
}

function stopSweep() {
  sweeper = clearInterval(sweeper);
}

function sweep() {
  if (sweeper || !viewer.scan) return stopSweep();
  const last = viewer.scan.shape[0] - 1;
  viewer.go(0);
  sweeper = setInterval(() => {
    if (viewer.wanted === last) stopSweep();
    else if (viewer.shown.number === viewer.wanted) viewer.go(viewer.wanted + 1);
  }, clamp(SWEEP_MS / (last + 1), 16, 400));
}

function scroll(number) {
  stopSweep();
  viewer.go(number);
}

function set(settings) {
  Object.assign(viewer, settings).develop();
}

function showMap(name) {
  locator.map = name;
  drawControls();
}

async function watchTables() {
  clearTimeout(tablesTimer);
  const { is_behind: isBehind, problem } = await api.getTables().catch(() => ({ problem: "The server has stopped." }));
  const text = problem ? `Tables not updated: ${problem}` : isBehind ? "Updating tables…" : "Tables up to date";
  Object.assign(byId("tables"), { textContent: text, className: problem ? "warning" : "" });
  if (isBehind) tablesTimer = setTimeout(watchTables, 1000);
}

function drawControls() {
  const { shown, draft } = viewer;
  locator.draw();
  styles.forEach(({ name }, place) => (byId("tools").children[place].ariaPressed = name === draft?.target));
  for (const button of byId("maps").children) {
    Object.assign(button, { ariaPressed: button.textContent === locator.map, disabled: !shown?.scan.en_face });
  }
  byId("draft").hidden = !draft;
  byId("reasons").hidden = Boolean(draft);
  byId("bscan").classList.toggle("placing", Boolean(draft));
  if (draft) {
    const aim = draft.isBmo ? "Click both ends of Bruch's membrane" : "Click where the surface should pass";
    byId("draft-help").textContent = `${aim}, in one or more B-scans. Drag moves a point; right-click removes it.`;
    byId("solve").disabled = !draft.points.length;
  }
  if (!shown) return;
  const last = shown.scan.shape[0] - 1;
  Object.assign(byId("slider"), { max: last, value: viewer.wanted, disabled: !last });
  byId("position").textContent = last ? `B-scan ${shown.number} of 0–${last}` : "One B-scan";
  byId("tools").lastChild.disabled = shown.scan.row.pattern === "circle";
}

const once = (work) => (event) => event.repeat || alone(() => work(event));
const toolKey = (place) => (styles[place].name === "bmo" ? "b" : String(place + 1));
const names = Object.keys(MAPS);
// Each row: the keys as shown, what they do, and the action of each.
const KEYS = [
  ["↑ ↓ wheel", "B-scan", { arrowup: () => scroll(viewer.wanted - 1), arrowdown: () => scroll(viewer.wanted + 1) }],
  ["PgUp PgDn", "by ten", { pageup: () => scroll(viewer.wanted - 10), pagedown: () => scroll(viewer.wanted + 10) }],
  ["Home", "disc", { home: () => scroll(viewer.scan?.first_bscan) }],
  ["S", "sweep", { s: sweep }],
  ["← →", "scan", { arrowleft: () => alone(() => step(-1)), arrowright: () => alone(() => step(1)) }],
  ["A", "accept (Shift: with a note)", { a: once((event) => judge("accept", { asks: event.shiftKey })) }],
  ["R", "reject", { r: once(() => judge("reject", { asks: true })) }],
  ["C", "choose repeat", { c: once(choose) }],
  ["U", "undo", { u: once(() => (viewer.draft?.earlier.length ? viewer.draw(viewer.draft.stepBack()) : undo(...(made.at(-1) ?? [])))) }],
  ["1–5 B", "place points", Object.fromEntries(styles.map(({ name }, place) => [toolKey(place), once(() => pickTool(name))]))],
  ["Space", "overlays", { " ": (event) => event.repeat || set({ hasOverlays: !viewer.hasOverlays }) }],
  ["+ − 0", "zoom (or Ctrl+wheel)", { "+": () => viewer.zoomBy(1.4), "=": () => viewer.zoomBy(1.4), "-": () => viewer.zoomBy(1 / 1.4), 0: () => set({ zoom: 1, gamma: 1 }) }],
  ["T", "true scale", { t: () => set({ isTrueToScale: !viewer.isTrueToScale }) }],
  ["[ ]", "brightness", { "[": () => set({ gamma: Math.min(viewer.gamma * 1.15, 4) }), "]": () => set({ gamma: Math.max(viewer.gamma / 1.15, 0.25) }) }],
  ["M", "map", { m: () => showMap(names[(names.indexOf(locator.map) + 1) % names.length]) }],
  ["/", "search", { "/": () => byId("search").select() }],
];
const actions = new Map(Object.entries(Object.assign({ enter: once(solve), escape: dropDraft }, ...KEYS.map((row) => row[2]))));

document.onkeydown = (event) => {
  const { target, key } = event;
  if (byId("ask").open || event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && key.length > 1)) return;
  if (target.matches("input:not([type=range]), select")) {
    if (key !== "Enter" && key !== "Escape") return;
    target.blur();
    if (key === "Enter" && target.id === "search") queue.openFirst();
    if (key === "Enter" && target.id === "draft-reason") alone(solve);
  } else if (actions.has(key.toLowerCase()) && !(target.matches("button") && [" ", "Enter"].includes(key))) {
    event.preventDefault();
    actions.get(key.toLowerCase())(event);
  }
};
// A button that kept the focus after a click would be pressed again by the next Space or Enter.
document.onmousedown = (event) => {
  if (!event.target.closest("button") || byId("ask").open) return;
  event.preventDefault();
  document.activeElement.blur();
};
window.onbeforeunload = (event) => (viewer.draft?.points.length ? event.preventDefault() : undefined);

byId("keys").append(...KEYS.map(([keys, meaning]) => make("span", {}, make("kbd", {}, keys), ` ${meaning}`)));
byId("maps").append(...names.map((name) => make("button", { onclick: () => showMap(name) }, name)));
styles.forEach(({ name, title, colour }, place) => {
  const swatch = make("span", { className: "swatch" });
  swatch.style.background = colour;
  const onclick = once(() => pickTool(name));
  byId("tools").append(make("button", { onclick, title: `Place points: ${title}` }, swatch, `${title.split(",")[0]} `, make("kbd", {}, toolKey(place).toUpperCase())));
});
for (const [id, key] of Object.entries({ accept: "a", reject: "r", choose: "c", solve: "enter", cancel: "escape" })) {
  // The second click of a double click would fall on the next scan.
  byId(id).onclick = (event) => event.detail > 1 || actions.get(key)(event);
}
byId("slider").oninput = (event) => scroll(event.target.valueAsNumber);
byId("reviewer").textContent = `Reviewing as ${start.reviewer}`;
watchTables();
queue.openFirst();
