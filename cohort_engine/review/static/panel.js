// What is said about the open scan: its labels, verdicts, measures, history and fellow scans.

import { badge, byId, make } from "./dom.js";

const MEASURES = [
  ["prnfl_um", "Peripapillary RNFL", "µm", 1],
  ["ptrt_um", "Peripapillary retina", "µm", 1],
  ["onh_volume_mm3", "ONH volume", "mm³", 2],
  ["bmo_area_mm2", "BMO area", "mm²", 2],
  ["bmo_width_mm", "BMO width", "mm", 2],
  ["bmo_mrw_um", "Minimum rim width", "µm", 0],
];
const DEEDS = { accept: "Accepted", reject: "Rejected", choose: "Chosen among repeats" };

export const titleOf = (row) => [row.subject, row.eye, row.visit, row.pattern].filter(Boolean).join(" · ");
export const repeatsOf = ({ row, siblings }) => siblings.filter((other) => other.visit === row.visit && other.pattern === row.pattern);

export function drawPanel(scan, styles, { open, undo }) {
  const { row } = scan;
  byId("title").textContent = titleOf(row);
  byId("scan-id").textContent = row.scan_id;
  byId("simulated").hidden = !scan.is_simulated;
  const unmeasured = row.qc ? null : `This scan is ${row.status}, and has no measures; the scans table says why.`;
  const reasons = unmeasured ?? row.qc_reasons;
  byId("reasons").textContent = reasons ? reasons[0].toUpperCase() + reasons.slice(1) : "Quality control found nothing.";
  byId("reasons").className = reasons ? "" : "clean";
  byId("accept").disabled = !row.qc || row.qc_automatic === "fail";
  byId("reject").disabled = !row.qc;
  byId("choose").hidden = repeatsOf(scan).length < 2;

  const facts = [
    ["Automatic verdict", badge({ qc: row.qc_automatic ?? row.status })],
    ["In force", badge(row)],
    ...MEASURES.filter(([name]) => row[name] !== null).map(([name, title, unit, digits]) => [title, `${row[name].toFixed(digits)} ${unit}`]),
  ];
  byId("facts").replaceChildren(...facts.flatMap(([title, value]) => [make("dt", {}, title), make("dd", {}, value)]));

  const entries = scan.history.filter((entry) => entry.kind !== "undo").reverse();
  const items = entries.map((entry) => historyItem(entry, scan, styles, undo));
  byId("history").replaceChildren(...(items.length ? items : [make("li", { className: "dim" }, "No one has reviewed this scan.")]));

  const siblings = scan.siblings.toSorted((a, b) => (a.days ?? 0) - (b.days ?? 0));
  byId("siblings").replaceChildren(...siblings.map((other) => siblingItem(other, scan, open)));
}

function historyItem(entry, scan, styles, undo) {
  const points = JSON.parse(entry.points ?? "[]");
  const target = styles.find(({ name }) => name === (entry.surface ?? "bmo")).title;
  const deed = DEEDS[entry.kind] ?? `${target}: ${points.length} point${points.length === 1 ? "" : "s"}`;
  const signature = ({ made_by, made_at }) => `${made_by}, ${new Date(made_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  const undoing = scan.history.find(({ undoes }) => undoes === entry.correction_id);
  return make(
    "li",
    { className: entry.state === "in force" ? "" : "past" },
    make(
      "div",
      { className: "line" },
      make("span", {}, entry.state === "in force" ? deed : `${deed} (${entry.state})`),
      !undoing && make("button", { onclick: () => undo(scan.row.scan_id, entry.correction_id) }, "Undo"),
    ),
    entry.reason && make("div", {}, `“${entry.reason}”`),
    entry.note && make("div", { className: "warning" }, entry.note),
    make("div", { className: "dim" }, signature(entry)),
    undoing && make("div", { className: "dim" }, `Undone by ${signature(undoing)}`),
  );
}

function siblingItem(row, scan, open) {
  const isChosen = row.chosen_at && repeatsOf({ row, siblings: scan.siblings }).every((other) => other.chosen_at <= row.chosen_at);
  const item = make(
    "li",
    { className: "line", title: row.scan_id, onclick: () => open(row.scan_id) },
    make("span", { className: "clip" }, [row.visit, row.pattern, isChosen && "chosen"].filter(Boolean).join(" · ")),
    row.prnfl_um !== null && make("span", { className: "dim" }, `${row.prnfl_um.toFixed(0)} µm`),
    badge(row),
  );
  if (row.scan_id === scan.row.scan_id) item.ariaCurrent = "true";
  return item;
}
