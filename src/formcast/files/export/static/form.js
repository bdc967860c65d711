// The form in which a row's answer is corrected.
//
// A field is `{ path, schema, isRequired }`, and its slot is the element around its control. It
// `isOffered` if the menu for selected words lists it. Of a table, the menu lists only the empty
// cells of the last row.

const CONTROLS = "input, textarea, select";
const CONTROLS_BY_KIND = {
  label: labelControl,
  tags: tagsControl,
  record: recordControl,
  tuple: recordControl,
  list: listControl,
};
const UNSURE = 0.5;

const takesWords = ({ kind, isOpen }) =>
  isOpen && !["record", "tuple", "list", "tags"].includes(kind);

class AnswerForm {
  /** The field that selected words will go to: the one that the person was last in. */
  target = null;
  /** Where words may go when there is no target: `{ name, path, take(span) }` for each. */
  offers = [];
  row;
  #corrections;
  #onChange;
  #onTarget;
  /** Each field's slot, by its pointer. */
  slots = new Map();
  #showsProblems = false;

  constructor(corrections, onChange, onTarget) {
    [this.#corrections, this.#onChange, this.#onTarget] = [corrections, onChange, onTarget];
    byId("answer").addEventListener("focusin", ({ target }) => this.aim(target.field ?? null));
  }

  get state() {
    return this.#corrections.stateOf(this.row);
  }

  show(row) {
    [this.row, this.#showsProblems] = [row, false];
    this.#draw();
    this.aim(null);
  }

  aim(field) {
    this.target = field;
    for (const [pointer, slot] of this.slots)
      slot.classList.toggle("target", pointer === (field && pointerOf(field.path)));
    this.#onTarget(field);
  }

  focus(path) {
    const slot = this.#slotOf(path);
    focusControl(slot.querySelector(CONTROLS) ?? slot.querySelector("button") ?? byId("answer"));
  }

  /** Moves on from a control to the next field, and says whether there is one. */
  focusNext(control) {
    const controls = [...byId("answer").querySelectorAll(CONTROLS)];
    const group = control.closest(".chips") ?? control;
    const next = controls.slice(controls.indexOf(control)).find((it) => !group.contains(it));
    if (next) focusControl(next);
    return Boolean(next);
  }

  /** Shows the answer's problems, goes to the first, and says whether there is one. */
  revealProblems() {
    const [problem] = this.#corrections.problemsOf(this.row);
    this.#showsProblems = true;
    this.#annotate();
    if (problem) this.focus(problem.path);
    return Boolean(problem);
  }

  /** Sets a field from the words at `span`. If they are unclear, the field takes the focus. */
  take(field, span, state = this.state) {
    const { kind } = shapeOf(field.schema, valueAt(state.answer, field.path));
    const { values, isSure } = readingsOf(wordsAt(this.row.text, span), kind);
    this.redraw(stateWith(state, field.path, isSure ? values[0] : null, span));
    if (isSure) this.aim(null);
    else this.focus(field.path);
  }

  /** Makes an edit and leaves the controls alone, so that the caret stays put. */
  change(state, burst) {
    this.#corrections.set(this.row, state, burst);
    this.#annotate();
    this.#onChange();
  }

  /** Makes an edit that needs other controls, such as a new row. */
  redraw(state, focusPath) {
    this.#corrections.set(this.row, state);
    this.#draw();
    this.#onChange();
    if (focusPath) this.focus(focusPath);
  }

  set(path, value) {
    this.redraw(stateWith(this.state, path, value), path);
  }

  #draw() {
    this.slots.clear();
    this.offers = [];
    byId("answer").replaceChildren(
      this.slot({ path: [], schema: job.schema, isRequired: true, isOffered: true }),
    );
    this.#annotate();
  }

  /** The slot of the field at `path`, or else of the nearest one around it. */
  #slotOf(path) {
    return this.slots.get(pointerOf(path)) ?? this.#slotOf(path.slice(0, -1));
  }

  /** Brings up to date what stands beside each control: its confidence and its problem. */
  #annotate() {
    const { answer } = this.state;
    for (const [pointer, slot] of this.slots) {
      slot.querySelector(":scope > .problem")?.remove();
      const note = slot.querySelector(":scope > .confidence");
      if (!note) continue;
      const value = valueAt(answer, slot.path);
      const isEdited = !same(value ?? null, valueAt(this.row.answer, slot.path) ?? null);
      const pointers =
        Array.isArray(value) && value.length
          ? value.map((_, index) => `${pointer}/${index}`)
          : [pointer];
      const confidence = Math.min(...pointers.map((it) => this.row.confidences?.[it] ?? Infinity));
      note.textContent = isEdited ? "edited" : confidence <= 1 ? percent(confidence) : "";
      slot.dataset.mood = isEdited ? "edited" : confidence < UNSURE ? "unsure" : "";
    }
    const isShown = this.#showsProblems || this.#corrections.has(this.row);
    for (const problem of isShown ? this.#corrections.problemsOf(this.row) : []) {
      const slot = this.#slotOf(problem.path);
      // A table's row has no room for a message, so its list shows it.
      const holder = slot.matches("tr") ? slot.closest(".slot") : slot;
      if (holder.querySelector(":scope > .problem")) continue;
      const where = holder.path.length < problem.path.length ? `${nameOf(problem.path)}: ` : "";
      holder.append(this.#problem({ ...problem, message: where + problem.message }, holder));
    }
  }

  #problem({ path, message, words }, { kind }) {
    const choose = (value) => () => {
      this.redraw(stateWith(this.state, path, value, this.state.spans[pointerOf(path)]), path);
    };
    const readings = words ? readingsOf(words, kind).values : [];
    const buttons = readings.map((value) =>
      button(shown(value), choose(value), { className: "reading" }),
    );
    return element("p", { className: "problem", role: "alert" }, message, buttons);
  }

  /** Builds a field's slot, with the slots of all that it contains. */
  slot(field) {
    const { path } = field;
    const value = valueAt(this.state.answer, path);
    const shape = shapeOf(field.schema, value);
    const slot = coloured(
      element("div", { className: `slot ${shape.kind}`, path, kind: shape.kind }),
      path,
    );
    slot.dataset.pointer = pointerOf(path);
    this.slots.set(pointerOf(path), slot);
    // What the field holds once it is cleared. `undefined` leaves it out of its record.
    const empty = shape.isNullable || field.isRequired ? null : undefined;
    const given = { ...field, shape, value, empty };
    const hasMembers = shape.kind === "record" || shape.kind === "tuple";
    slot.append((CONTROLS_BY_KIND[shape.kind] ?? textControl)(this, given));
    if (!hasMembers && shape.kind !== "list")
      slot.append(element("small", { className: "confidence" }));

    const mayBeAbsent = shape.isNullable || !field.isRequired;
    const isTextBox = takesWords(shape) && shape.kind !== "label";
    const isClearable = isTextBox || (mayBeAbsent && shape.kind !== "label" && !isAbsent(value));
    if (field.isItem) slot.append(this.dropButton(path));
    else if (field.isExtra)
      slot.append(cross(`Remove ${nameOf(path)}`, () => this.set(path, undefined)));
    else if (isClearable) {
      const clear = cross(`Clear ${nameOf(path)}`, () => this.set(path, empty));
      // The keyboard clears a text box by deleting its text, so Tab passes this button by.
      slot.append(Object.assign(clear, { tabIndex: isTextBox ? -1 : 0 }));
    }
    if (takesWords(shape) && field.isOffered && (!field.isInTable || isAbsent(value))) {
      this.offers.push({ name: nameOf(path), path, take: (span) => this.take(field, span) });
    }
    return slot;
  }

  dropButton(path) {
    return cross(`Drop ${nameOf(path)}`, () => {
      const list = path.slice(0, -1);
      this.redraw(stateWithout(this.state, path));
      // The focus goes to the same button of the item that has moved up, or else to "Add".
      const next = this.slots
        .get(pointerOf(path))
        ?.querySelector(":scope > .cross, :scope > td > .cross");
      (next ?? this.#slotOf(list).querySelector(":scope > div > .add") ?? byId("answer")).focus();
    });
  }
}

/** Of a group of radio buttons, the one that is picked takes the focus. */
const focusControl = (control) =>
  (control.closest("[role=radiogroup]")?.querySelector("input:checked") ?? control).focus();
