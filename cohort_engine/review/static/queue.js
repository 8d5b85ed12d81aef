// The list of scans. It keeps its members until a filter changes, so a scan that has been read stays in reach.

import { badge, byId, clamp, make } from "./dom.js";

const PAGE = 50;
const isUnread = (row) => !row.review_verdict || row.qc === "review" || (row.review_verdict === "accepted" && row.review_outdated);
const repeatKey = (row) => JSON.stringify([row.subject, row.eye, row.visit, row.pattern]);
const VIEWS = {
  "To read": isUnread,
  "To read: flagged for review": (row) => isUnread(row) && row.qc === "review",
  "To read: failed": (row) => isUnread(row) && row.qc === "fail",
  "Accepted": (row) => row.review_verdict === "accepted",
  "Rejected": (row) => row.review_verdict === "rejected",
  "Corrected": (row) => row.corrected,
  "Recomputed since the verdict": (row) => row.review_outdated,
  "Repeats": (row) => row.isRepeat,
  "All": () => true,
};
const FACETS = { visit: "Visit", eye: "Eye", pattern: "Type" };

export class Queue {
  listed = [];
  page = 0;
  current = null;

  constructor({ columns, rows }, open) {
    this.open = open;
    this.rows = rows.map((cells) => Object.fromEntries(columns.map((name, place) => [name, cells[place]])));
    this.byId = new Map(this.rows.map((row) => [row.scan_id, row]));
    const firsts = new Map();
    for (const row of this.rows) {
      const key = repeatKey(row);
      if (firsts.has(key)) row.isRepeat = firsts.get(key).isRepeat = true;
      else firsts.set(key, row);
    }
    byId("view").append(...Object.keys(VIEWS).map((name) => make("option", { value: name })));
    for (const [name, any] of Object.entries(FACETS)) {
      const values = [...new Set(this.rows.map((row) => row[name]))].filter(Boolean).sort();
      byId(name).append(make("option", { value: "" }, any), ...values.map((value) => make("option", { value }, value)));
    }
    for (const name of ["view", ...Object.keys(FACETS)]) {
      byId(name).onchange = (event) => {
        event.target.blur();
        this.filter();
        this.openFirst();
      };
    }
    byId("search").oninput = () => this.filter();
    byId("page-back").onclick = () => this.turn(-1);
    byId("page-on").onclick = () => this.turn(1);
    this.filter();
  }

  filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const wanted = Object.keys(FACETS).map((name) => [name, byId(name).value]).filter(([, value]) => value);
    const hasWords = (row) => {
      const text = `${row.scan_id} ${row.subject} ${row.qc_reasons ?? ""}`.toLowerCase();
      return words.every((word) => text.includes(word));
    };
    this.listed = this.rows.filter(VIEWS[byId("view").value])
      .filter((row) => wanted.every(([name, value]) => row[name] === value) && (!words.length || hasWords(row)));
    this.page = 0;
    this.draw();
  }

  openFirst() {
    if (this.listed.length) this.open(this.listed[0].scan_id);
  }

  // Counted from the last listed scan that was open, so a look at another visit does not lose the place.
  neighbour(step) {
    return this.listed[this.listed.findIndex((row) => row.scan_id === this.anchor) + step]?.scan_id;
  }

  show(scanId, freshRows) {
    for (const row of freshRows) Object.assign(this.byId.get(row.scan_id) ?? {}, row);
    this.current = scanId;
    const place = this.listed.findIndex((row) => row.scan_id === this.anchor);
    if (place >= 0) this.page = Math.floor(place / PAGE);
    this.draw();
    byId("queue").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  turn(step) {
    this.page = clamp(this.page + step, 0, Math.ceil(this.listed.length / PAGE) - 1);
    this.draw();
    byId("queue").scrollTop = 0;
  }

  draw() {
    const [first, total] = [this.page * PAGE, this.listed.length];
    const items = this.listed.slice(first, first + PAGE).map((row) => this.item(row));
    byId("queue").replaceChildren(...(total ? items : [make("li", { className: "dim" }, "No scan matches.")]));
    const count = (number) => number.toLocaleString("en");
    byId("page").textContent = total ? `${count(first + 1)}–${count(first + items.length)} of ${count(total)}` : "";
    byId("page-back").disabled = first === 0;
    byId("page-on").disabled = first + PAGE >= total;
    const countOf = (test) => this.rows.reduce((sum, row) => sum + Boolean(test(row)), 0);
    for (const option of byId("view").options) option.text = `${option.value} (${count(countOf(VIEWS[option.value]))})`;
    byId("progress").textContent = `${count(this.rows.length - countOf(isUnread))} of ${count(this.rows.length)} read`;
  }

  item(row) {
    const labels = [row.subject, row.eye, row.visit].filter(Boolean).join(" · ");
    const detail = [row.pattern, row.corrected && "corrected", row.qc_reasons].filter(Boolean).join(" · ");
    const item = make(
      "li",
      { onclick: () => this.open(row.scan_id), title: `${row.scan_id}\n${detail}` },
      make("div", { className: "line" }, make("span", { className: "clip" }, labels), badge(row)),
      make("div", { className: "clip dim" }, detail),
    );
    if (row.scan_id === this.current) item.ariaCurrent = "true";
    return item;
  }
}
