// The list of rows, with its search, filters and counts of labels.
// All rows stay plain data, and only one page of them is ever in the document.

const PAGE_ROWS = 100;
const STATUS_NAMES = {
  failed: "failed",
  changed: "changed",
  confirmed: "confirmed",
  invalid: "needs fixing",
};
const FILTERS = {
  all: () => true,
  waiting: (status) => status === "unseen" || status === "failed",
  reviewed: (status) => status === "changed" || status === "confirmed",
  invalid: (status) => status === "invalid",
};

/** Failed rows come first, and those with no confidence last, unless they were closed early. */
const doubtRank = (row) =>
  row.error !== undefined ? -1 : (row.confidence ?? (row.closed ? 0 : 2));

/** The paths of the labels and tags outside of lists, of which the list shows counts. */
function labelPaths(schema, path = []) {
  const shape = shapeOf(schema, undefined);
  if (shape.kind === "label" || shape.kind === "tags") return [path];
  if (shape.kind !== "record" || path.length > 2) return [];
  return membersOf(shape).flatMap((member) => labelPaths(member.schema, [...path, member.key]));
}

class RowList {
  /** The row that is open, which stays in `matching` until the filters change. */
  current;
  matching = [];
  #orders;
  #corrections;
  #onOpen;
  #first = 0;
  #labelPaths = labelPaths(job.schema);
  /** The label that rows must have, by its field's path. */
  #chosen = new Map();

  constructor(rows, corrections, onOpen) {
    this.#orders = {
      row: rows,
      doubt: rows.toSorted((one, other) => doubtRank(one) - doubtRank(other)),
    };
    [this.#corrections, this.#onOpen] = [corrections, onOpen];
    for (const id of ["search", "order", "filter"]) byId(id).oninput = () => this.filter();
    byId("previous").onclick = () => this.#drawPage(this.#first - PAGE_ROWS);
    byId("next").onclick = () => this.#drawPage(this.#first + PAGE_ROWS);
  }

  filter() {
    const wanted = byId("search").value.trim().toLowerCase();
    const hasStatus = FILTERS[byId("filter").value];
    const chosen = [...this.#chosen];
    this.matching = this.#orders[byId("order").value].filter(
      (row) =>
        hasStatus(this.#corrections.statusOf(row)) &&
        chosen.every(([path, label]) => this.#labelsOf(row, path).includes(label)) &&
        (!wanted || this.#searchedText(row).includes(wanted)),
    );
    this.#drawPage(0);
    this.open(this.matching[0]);
  }

  /** Opens a row, or with none says that nothing matches. */
  open(row) {
    const last = this.current;
    this.current = row;
    const place = this.matching.indexOf(row);
    const first = place - (place % PAGE_ROWS);
    if (place >= 0 && first !== this.#first) this.#drawPage(first);
    for (const changed of [last, row]) this.update(changed);
    byId("rows").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    this.#onOpen(row);
  }

  step(by) {
    const row = this.matching[this.matching.indexOf(this.current) + by];
    if (row) this.open(row);
  }

  /** The next row that nobody has reviewed or that needs fixing, going round at the end. */
  nextWaiting(from = this.matching.indexOf(this.current) + 1) {
    const isWaiting = (row) =>
      !FILTERS.reviewed(this.#corrections.statusOf(row)) && canBeExample(row);
    return this.matching.slice(from).find(isWaiting) ?? this.matching.find(isWaiting);
  }

  update(row) {
    const entry = [...byId("rows").children].find((it) => it.row === row);
    entry?.replaceWith(this.#entry(row));
  }

  countLabels() {
    const sections = this.#labelPaths.map((path) => {
      const counts = new Map();
      for (const row of this.#orders.row) {
        for (const label of this.#labelsOf(row, path))
          counts.set(label, (counts.get(label) ?? 0) + 1);
      }
      if (this.#chosen.has(path))
        counts.set(this.#chosen.get(path), counts.get(this.#chosen.get(path)) ?? 0);
      const buttons = [...counts]
        .sort((one, other) => other[1] - one[1])
        .map((pair) => this.#labelButton(path, ...pair));
      return element("section", {}, element("h2", {}, nameOf(path)), buttons);
    });
    byId("labels").replaceChildren(...sections);
    byId("labels").parentElement.hidden = !sections.length;
  }

  #labelButton(path, label, rows) {
    const texts = [label ?? "(none)", count(rows)].map((text) => element("span", {}, text));
    const made = element(
      "button",
      { ariaPressed: String(this.#chosen.get(path) === label) },
      texts,
    );
    made.style.setProperty("--share", percent(rows / this.#orders.row.length));
    made.onclick = () => {
      const isOn = this.#chosen.get(path) !== label;
      if (isOn) this.#chosen.set(path, label);
      else this.#chosen.delete(path);
      for (const other of made.parentElement.querySelectorAll("button"))
        other.ariaPressed = String(isOn && other === made);
      this.filter();
    };
    return made;
  }

  /**
   * The texts of a row's labels in one field, `[null]` if it has none, and nothing if it failed.
   */
  #labelsOf(row, path) {
    const answer = this.#corrections.answerOf(row);
    if (answer === undefined) return [];
    const labels = [valueAt(answer, path) ?? []].flat().map(labelText);
    return labels.length ? labels : [null];
  }

  #searchedText(row) {
    row.searched ??= [row.text, row.error, ...row.cells.map(([, cell]) => cell)]
      .join("\n")
      .toLowerCase();
    return `${row.searched}\n${leavesOf(this.#corrections.answerOf(row)).join("\n").toLowerCase()}`;
  }

  #drawPage(first) {
    this.#first = first;
    const page = this.matching.slice(first, first + PAGE_ROWS);
    byId("rows").replaceChildren(...page.map((row) => this.#entry(row)));
    byId("rows").scrollTop = 0;
    byId("range").textContent = page.length
      ? `${count(first + 1)}–${count(first + page.length)} of ${count(this.matching.length)}`
      : "No row matches";
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + PAGE_ROWS >= this.matching.length;
  }

  #entry(row) {
    const status = this.#corrections.statusOf(row);
    const note =
      STATUS_NAMES[status] ?? (row.confidence === undefined ? "" : percent(row.confidence));
    const title = fileOf(row) ?? row.text;
    const answer = leavesOf(this.#corrections.answerOf(row)).filter((leaf) => !isAbsent(leaf));
    const entry = element(
      "li",
      { row, className: status, ariaCurrent: String(row === this.current) },
      element("span", { className: "number" }, String(row.row)),
      element("span", { className: "title", dir: "auto" }, shortened(title, 120)),
      element("span", { className: "status" }, note),
      element(
        "span",
        { className: "summary", dir: "auto" },
        shortened(answer.map(labelText).join(" · ") || (row.error ?? ""), 120),
      ),
    );
    entry.onclick = () => {
      this.open(row);
      byId("answer").focus();
    };
    return entry;
  }
}
