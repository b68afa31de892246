"use strict";
// Sorts and filters the table of patients, and opens one patient at a time.
const MOST_ROWS = 5000;
const element = id => document.getElementById(id);
const body = element("table").tBodies[0], headings = [...element("table").tHead.rows[0].cells];
const dialog = document.querySelector("dialog");
const studyValues = JSON.parse(element("study-values").textContent);
const collator = new Intl.Collator("en", {numeric: true});
const folded = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const rows = [...body.rows];
const searchable = new Map(rows.map(row =>
  [row, folded(`${row.cells[0].textContent}\n${row.cells[2].textContent}\n|${row.dataset.rois}`)]));
let sorted = rows, listed = rows, opened = null;

function list() {
  // Text between bars is a whole ROI name, as the links under "ROI names" write it.
  const query = folded(element("search").value).trim(), status = element("status").value, finding = element("finding").value;
  const words = query.startsWith("|") ? [query] : query.split(/\s+/);
  listed = sorted.filter(row =>
    (!status || row.cells[1].textContent === status)
    && (!finding || row.dataset.findings.includes(`|${finding}|`))
    && words.every(word => searchable.get(row).includes(word)));
  body.replaceChildren();  // at once, which is far quicker than taking out each row that moves
  body.append(...listed.slice(0, MOST_ROWS));
  const [found, all, most] = [listed.length, rows.length, MOST_ROWS].map(count => count.toLocaleString("en"));
  element("count").textContent = `${found} of ${all} patients` + (listed.length > MOST_ROWS ? `; the first ${most} are listed` : "");
}

function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of headings) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = heading.classList.contains("number") ? (a, b) => a - b : collator.compare;
  sorted = rows.map(row => [row.cells[heading.cellIndex].textContent.trim(), row])
    .sort(([a], [b]) => a && b ? sign * compare(a, b) : !a - !b)  // empty cells come last either way
    .map(([, row]) => row);
  list();
}

function made(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function openPatient(row) {
  if (!row) return;
  opened = row;
  const index = row.dataset.index, place = listed.indexOf(row);
  element("name").replaceChildren(row.cells[0].textContent, " ", row.cells[1].firstChild.cloneNode(true));
  element("findings").replaceChildren(...row.cells[2].cloneNode(true).childNodes);
  element("panel").replaceChildren(element(`panel-${index}`)?.content.cloneNode(true) ?? "");
  element("values").hidden = !studyValues.some(([, , texts]) => texts[index]);
  element("values").lastChild.replaceChildren(...studyValues.map(([name, unit, texts]) =>
    made("div", made("dt", name, " ", made("small", unit)), made("dd", texts[index] || "missing"))));
  element("previous").disabled = place < 1;
  element("next").disabled = place < 0 || place === listed.length - 1;
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

const patientAt = address => rows[/^#patient-(\d+)$/.exec(address)?.[1]];
const step = by => listed.includes(opened) && openPatient(listed[listed.indexOf(opened) + by]);

document.addEventListener("click", event => {
  const link = event.target.closest("a"), heading = event.target.closest("#table thead th");
  const row = patientAt(link?.getAttribute("href")) ?? event.target.closest("#table tbody tr");
  if (heading) {
    sortBy(heading);
  } else if (row && (link || getSelection().isCollapsed)) {
    event.preventDefault();
    openPatient(row);
  } else if (link?.hash === "#patients") {
    element("search").value = link.dataset.roi ? `|${link.dataset.roi}|` : "";
    element("status").value = "";
    element("finding").value = link.dataset.finding ?? "";
    list();
  }
});
document.addEventListener("keydown", event => {
  const by = {ArrowLeft: -1, ArrowRight: 1}[event.key];
  if (dialog.open && by) step(by);
});
for (const id of ["search", "status", "finding"]) element(id).addEventListener("input", list);
element("previous").addEventListener("click", () => step(-1));
element("next").addEventListener("click", () => step(1));
element("close").addEventListener("click", () => dialog.close());
list();
openPatient(patientAt(location.hash));
