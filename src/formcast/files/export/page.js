"use strict";
// All rows stay plain data, and only one page of them is ever in the document.
// A row's `fields` are [name, values, confidence, spans], as page.py writes them.

const PAGE_ROWS = 100;
const MOST_LABELS = 500;
const LONGEST_LABEL = 100;

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;

const rows = JSON.parse(byId("data").textContent);
byId("data").remove();

const doubtRank = (row) => (row.error !== undefined ? -1 : (row.confidence ?? (row.closed ? 0 : 2)));
const orders = { row: rows, doubt: [...rows].sort((a, b) => doubtRank(a) - doubtRank(b)) };
const chosenLabels = new Map(); // By field; `null` stands for no value.
const hues = new Map();
let matching = [];
let first = 0;

/** Strings among `children` become text nodes, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function coloured(made, field) {
  if (!hues.has(field)) hues.set(field, 50 + 137 * hues.size);
  made.style.setProperty("--hue", hues.get(field));
  return made;
}

/** The text, cut at both ends of each quote, since quotes may overlap. Spans count code points. */
function markedText(row) {
  const quotes = row.fields.flatMap(([name, , , spans]) => spans.map((span) => [...span, name]));
  const points = Array.from(row.text);
  const edges = new Set([0, points.length, ...quotes.flatMap(([start, end]) => [start, end])]);
  const cuts = [...edges].sort((a, b) => a - b);
  return cuts.slice(1).map((to, place) => {
    const piece = points.slice(cuts[place], to).join("");
    const names = quotes.filter(([start, end]) => start < to && to <= end).map((quote) => quote[2]);
    if (!names.length) return piece;
    return coloured(element("mark", { title: names.join(", ") }, piece), names[0]);
  });
}

function answer(row) {
  if (row.error !== undefined) return [element("span", { className: "fault" }, row.error)];
  const fields = row.fields.flatMap(([name, values, confidence, spans]) => {
    const value = values.length
      ? element("span", {}, values.join("\n"))
      : element("span", { className: "absent" }, "(none)");
    if (spans.length) coloured(value, name).className = "quoted";
    const isOwn = confidence !== null && row.fields.length > 1;
    const sure = element("dd", {}, element("small", {}, isOwn ? percent(confidence) : ""));
    return [element("dt", {}, name), element("dd", {}, value), sure];
  });
  const closed = row.closed ? [element("small", { className: "fault" }, "Closed early")] : [];
  return [element("dl", {}, ...fields), ...closed];
}

function confidence(row) {
  if (row.error !== undefined) return [element("span", { className: "fault" }, "Failed")];
  if (row.confidence === undefined) return [];
  const meter = element("meter", { value: row.confidence, low: 0.5, high: 0.8, optimum: 1 });
  return [percent(row.confidence), meter];
}

function tableRow(row) {
  const cells = row.cells.filter(([, cell]) => cell).map(([name, cell]) => `${name}: ${cell}`);
  const text = element("div", { className: "text", dir: "auto" }, ...markedText(row));
  return element(
    "tr",
    {},
    element("td", { className: "number" }, String(row.row)),
    element("td", {}, ...confidence(row)),
    element("td", {}, text, element("small", { className: "cells" }, cells.join(" · "))),
    element("td", {}, ...answer(row)),
  );
}

function showPage(start) {
  first = start;
  const page = matching.slice(first, first + PAGE_ROWS);
  byId("rows").replaceChildren(...page.map(tableRow));
  byId("range").textContent = page.length
    ? `${count(first + 1)}–${count(first + page.length)} of ${count(matching.length)}`
    : "No row matches";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_ROWS >= matching.length;
  window.scrollTo(0, 0);
}

const labelsOf = (values) => (values.length ? values : [null]);

function hasLabel(row, field, label) {
  return row.fields.some(([name, values]) => name === field && labelsOf(values).includes(label));
}

function contains(row, wanted) {
  const answers = row.fields.flatMap(([, values]) => values);
  row.searched ??= [row.text, row.error, ...row.cells.map(([, cell]) => cell), ...answers]
    .join("\n")
    .toLowerCase();
  return row.searched.includes(wanted);
}

function applyFilters() {
  const wanted = byId("search").value.trim().toLowerCase();
  const labels = [...chosenLabels];
  matching = orders[byId("order").value].filter(
    (row) => labels.every((pair) => hasLabel(row, ...pair)) && (!wanted || contains(row, wanted)),
  );
  showPage(0);
}

/** For each field whose values are labels (short, recurring and not quoted), the rows with each. */
function labelCounts() {
  const fields = new Map();
  const free = new Set();
  for (const row of rows) {
    for (const [name, values, , spans] of row.fields) {
      if (spans.length || values.some((value) => value.length > LONGEST_LABEL)) free.add(name);
      if (free.has(name)) continue;
      const counts = fields.get(name) ?? fields.set(name, new Map()).get(name);
      for (const label of new Set(labelsOf(values))) counts.set(label, (counts.get(label) ?? 0) + 1);
      if (counts.size > MOST_LABELS) free.add(name);
    }
  }
  const recurs = (counts) => fields.size === 1 || counts.size <= Math.max(12, rows.length / 2);
  return [...fields].filter(([name, counts]) => !free.has(name) && recurs(counts));
}

function labelList(field, counts) {
  const buttons = [...counts]
    .sort((a, b) => b[1] - a[1])
    .map(([label, number]) => {
      const texts = [label ?? "(none)", count(number)].map((text) => element("span", {}, text));
      const button = element("button", { ariaPressed: "false" }, ...texts);
      button.style.setProperty("--share", percent(number / rows.length));
      button.addEventListener("click", () => {
        const isOn = chosenLabels.get(field) !== label;
        if (isOn) chosenLabels.set(field, label);
        else chosenLabels.delete(field);
        for (const other of buttons) other.ariaPressed = String(isOn && other === button);
        applyFilters();
      });
      return button;
    });
  return element("section", {}, element("h2", {}, field), element("div", {}, ...buttons));
}

const failed = rows.filter((row) => row.error !== undefined).length;
const closedEarly = rows.filter((row) => row.closed).length;
byId("totals").textContent =
  `${count(rows.length)} row${rows.length === 1 ? "" : "s"}, ` +
  `${count(closedEarly)} closed early, ${count(failed)} failed`;
byId("labels").append(...labelCounts().map((pair) => labelList(...pair)));
byId("search").addEventListener("input", applyFilters);
byId("order").addEventListener("change", applyFilters);
byId("previous").addEventListener("click", () => showPage(first - PAGE_ROWS));
byId("next").addEventListener("click", () => showPage(first + PAGE_ROWS));
applyFilters();
