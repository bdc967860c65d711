// What the person has changed or confirmed, kept in the browser's storage and saved as examples.
//
// A row's state is `{ answer, spans, isConfirmed }`, and is replaced whole by each edit.

const FORMAT = 1;

/** The state with `value` at `path`, read from the words at `span` if there is one. */
function stateWith(state, path, value, span) {
  const pointer = pointerOf(path);
  const spans = Object.entries(state.spans).filter(([at]) => !isWithin(at, pointer));
  if (span) spans.push([pointer, span]);
  return {
    ...state,
    answer: withValue(state.answer, path, value),
    spans: Object.fromEntries(spans),
  };
}

/** The state without the list item at `path`. The spans of later items move up with them. */
function stateWithout(state, path) {
  const { answer, spans } = stateWith(state, path, undefined);
  const list = pointerOf(path.slice(0, -1));
  const moved = (index) => (Number(index) > path.at(-1) ? index - 1 : index);
  const entries = Object.entries(spans).map(([at, span]) => [
    isWithin(at, list) ? list + at.slice(list.length).replace(/\d+/, moved) : at,
    span,
  ]);
  return { ...state, answer, spans: Object.fromEntries(entries) };
}

/** The model's answer, or an empty one for a row that failed. */
function firstState(row) {
  const answer = row.answer === undefined ? blankOf(shapeOf(job.schema, undefined)) : row.answer;
  const hasValue = ([pointer]) => !isAbsent(valueAt(answer, pathOf(pointer, answer)));
  const spans = Object.fromEntries(Object.entries(row.spans ?? {}).filter(hasValue));
  return { answer, spans, isConfirmed: false };
}

class Corrections {
  /** Whether the browser has refused to store an edit. */
  isRefused = false;
  /** Whether there are edits that the last saved file lacks. */
  hasUnsaved = false;
  /** Resolves once all reading and writing of the storage so far is done. */
  settled = Promise.resolve();
  /** How many of those reads and writes are under way. */
  pending = 0;
  #onRefused;
  #states = new Map();
  #problems = new WeakMap();
  #history = [];
  #keys = new Map();

  /** `onStored(row)` is called when another tab has changed a row. */
  constructor(rows, onStored, onRefused) {
    this.#onRefused = onRefused;
    const rowsByKey = new Map();
    const repeats = new Map();
    for (const row of rows) {
      repeats.set(row.key, (repeats.get(row.key) ?? 0) + 1);
      this.#keys.set(row, `formcast:${job.id}:${row.key}:${repeats.get(row.key)}`);
      rowsByKey.set(this.#keys.get(row), row);
    }
    this.#withStorage(async (storage) => {
      const ours = Object.entries(storage).filter(([key]) => rowsByKey.has(key));
      await Promise.all(ours.map(([key, text]) => this.#load(rowsByKey.get(key), text)));
      storage.setItem("formcast:probe", "");
      storage.removeItem("formcast:probe");
    });
    addEventListener("storage", ({ key, newValue }) => {
      if (!rowsByKey.has(key)) return;
      const row = rowsByKey.get(key);
      this.#withStorage(() => this.#load(row, newValue)).then(() => onStored(row));
    });
  }

  /** The rows that someone has changed or confirmed, in the input's order. */
  get rows() {
    return [...this.#states.keys()].sort((one, other) => one.row - other.row);
  }

  has = (row) => this.#states.has(row);
  stateOf = (row) => this.#states.get(row) ?? firstState(row);
  answerOf = (row) => (this.#states.get(row) ?? row).answer;

  problemsOf(row) {
    const state = this.stateOf(row);
    if (!this.#problems.has(state)) this.#problems.set(state, problemsOf(row, state));
    return this.#problems.get(state);
  }

  /** "unseen", "failed", "changed", "confirmed" or "invalid". */
  statusOf(row) {
    if (!this.has(row)) return row.error === undefined ? "unseen" : "failed";
    if (this.problemsOf(row).length) return "invalid";
    return this.stateOf(row).isConfirmed ? "confirmed" : "changed";
  }

  /**
   * Edits in a row with the same `burst`, such as the keys typed into a field, are undone as one.
   */
  set(row, state, burst) {
    if (!burst || burst !== this.#history.at(-1)?.burst) {
      this.#history.push({ row, state: this.stateOf(row), burst });
    }
    this.#store(row, state);
  }

  /** Takes back the last edit, and returns its row. */
  undo() {
    const last = this.#history.pop();
    if (last) this.#store(last.row, last.state);
    return last?.row;
  }

  /** The rows' examples as JSON Lines, which `--examples` reads. */
  examples(rows) {
    const lines = rows.map((row) => {
      const { answer, spans } = this.stateOf(row);
      const file = fileOf(row);
      const line = toJson({ format: FORMAT, row: row.row, file, text: row.text, answer, spans });
      // Some programs take these for the end of a line.
      const escaped = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
      return `${line.replace(/[\x85\u2028\u2029]/g, escaped)}\n`;
    });
    return new Blob(lines, { type: "application/jsonl" });
  }

  #store(row, state) {
    const isUntouched = same(state, firstState(row));
    if (isUntouched) this.#states.delete(row);
    else this.#states.set(row, state);
    this.hasUnsaved = true;
    this.#withStorage(async (storage) => {
      const key = this.#keys.get(row);
      if (isUntouched) storage.removeItem(key);
      else storage.setItem(key, await encrypted(row, toJson({ format: FORMAT, state })));
    });
  }

  /** An entry that cannot be decrypted is for another text, and counts as absent. */
  async #load(row, text) {
    const stored = text ? await decrypted(row, text).then(parseJson, () => ({})) : {};
    if (stored.format === FORMAT) this.#states.set(row, stored.state);
    else this.#states.delete(row);
  }

  /** Runs `action` after the earlier ones. The storage throws if it is full or is forbidden. */
  #withStorage(action) {
    this.pending += 1;
    this.settled = this.settled
      .then(() => action(localStorage))
      .catch(() => {
        this.isRefused = true;
        this.#onRefused();
      })
      .finally(() => (this.pending -= 1));
    return this.settled;
  }
}
