// The list of scans. Only one page of rows is ever in the document, and users' text enters it only as text.
"use strict";

const PAGE_SIZE = 100;
const read = (id) => JSON.parse(document.getElementById(id).textContent);
const listing = read("listing");
const outcomes = read("outcomes");
const form = document.getElementById("filters");
const headings = [...document.querySelectorAll("th[data-column]")];
const collator = new Intl.Collator(undefined, { numeric: true });

const scans = listing.rows.map((row) => {
  const scan = Object.fromEntries(listing.columns.map((name, place) => [name, row[place]]));
  scan.kinds = scan.kinds.map((place) => listing.kinds[place]);
  scan.text = [scan.scan_id, scan.subject, scan.eye, scan.visit, scan.site, scan.reasons].join(" ").toLowerCase();
  return scan;
});
let order = { column: "outcome", direction: 1 };
let subject = null; // A scan's page links to one subject exactly, which a search could not do.
let matching = [];
let page = 0;

function sortKey(scan, column) {
  if (column === "outcome") return outcomes.worstFirst.indexOf(scan.outcome);
  return column === "visit" ? (scan.visit_number ?? scan.visit) : scan[column];
}

function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
}

function sorted(rows, column, direction) {
  const keyed = rows.map((scan) => [sortKey(scan, column), scan]);
  const isMissing = ([key]) => key === null || key === "";
  const known = keyed.filter((pair) => !isMissing(pair)).sort((a, b) => direction * compare(a[0], b[0]));
  return [...known, ...keyed.filter(isMissing)].map(([, scan]) => scan);
}

function fillChoices() {
  for (const select of form.querySelectorAll("select")) {
    const name = select.name;
    let values = listing.kinds;
    if (name === "outcome") values = outcomes.worstFirst;
    else if (name === "review_verdict") values = ["accepted", "rejected"];
    else if (name !== "reason") values = sorted([...new Map(scans.map((scan) => [scan[name], scan])).values()], name, 1).map((scan) => scan[name]);
    select.add(new Option("Any", ""));
    for (const value of values.filter(Boolean)) select.add(new Option(name === "outcome" ? outcomes.names[value] : value, value));
  }
}

function filter() {
  const { search, reason, ...exact } = Object.fromEntries(new FormData(form));
  const words = search.toLowerCase().split(/\s+/);
  const wanted = Object.entries({ ...exact, subject }).filter(([, value]) => value);
  const chosen = scans.filter(
    (scan) =>
      wanted.every(([name, value]) => scan[name] === value) &&
      (!reason || scan.kinds.includes(reason)) &&
      words.every((word) => scan.text.includes(word)),
  );
  matching = sorted(chosen, order.column, order.direction);
  show(0);
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function cell(scan, { column, decimals }) {
  const value = scan[column];
  if (decimals) return element("td", value === null ? "–" : value.toFixed(Number(decimals)), "n");
  const cell = element("td", "", column);
  if (column === "scan_id") cell.append(Object.assign(element("a", value), { href: `scans/${scan.page}.html` }));
  else if (column === "outcome") cell.append(element("span", outcomes.names[value], `badge ${value}`), " ", element("span", scan.review_verdict, "faint"));
  else if (column === "reasons") cell.append(Object.assign(element("div", value), { title: value }));
  else cell.append(value ?? "");
  return cell;
}

function show(wanted) {
  page = wanted;
  const start = page * PAGE_SIZE;
  const rows = matching.slice(start, start + PAGE_SIZE).map((scan) => {
    const row = document.createElement("tr");
    row.append(...headings.map((heading) => cell(scan, heading.dataset)));
    return row;
  });
  document.querySelector("#scans tbody").replaceChildren(...rows);
  const number = (value) => value.toLocaleString("en");
  const shown = rows.length ? `${number(start + 1)} to ${number(start + rows.length)} of ${number(matching.length)}` : "None";
  const rest = matching.length < scans.length ? `, from ${number(scans.length)} in all` : "";
  document.getElementById("count").textContent = shown + (subject ? ` of the subject ${subject}` : "") + rest;
  document.getElementById("previous").disabled = page === 0;
  document.getElementById("next").disabled = start + PAGE_SIZE >= matching.length;
  for (const heading of headings) {
    const direction = order.direction > 0 ? "ascending" : "descending";
    heading.setAttribute("aria-sort", heading.dataset.column === order.column ? direction : "none");
  }
}

// The filters live in the address, so that a link can name them and Back returns to them.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of form.querySelectorAll("[name]")) field.value = given.get(field.name) ?? "";
  subject = given.get("subject");
  filter();
}

function writeAddress() {
  const given = [...new FormData(form), ["subject", subject]].filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
  filter();
}

fillChoices();
form.addEventListener("input", writeAddress);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => {
  subject = null;
  setTimeout(writeAddress);
});
for (const heading of headings) {
  heading.addEventListener("click", () => {
    const column = heading.dataset.column;
    order = { column, direction: order.column === column ? -order.direction : 1 };
    filter();
  });
}
document.getElementById("previous").addEventListener("click", () => show(page - 1));
document.getElementById("next").addEventListener("click", () => show(page + 1));
window.addEventListener("hashchange", readAddress);
readAddress();
