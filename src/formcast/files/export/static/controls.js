// The form's controls for one value: a text box, a choice of labels, or a set of tags.
//
// Each gets the form and a field, which here also has its `shape`, its `value`, and the `empty`
// value that clears it.

const MOST_CHIPS = 12;

const labelText = (value) =>
  typeof value === "boolean" ? (value ? "yes" : "no") : shown(value) || "(empty)";

function textControl(form, field) {
  const { path, shape, value, empty } = field;
  const oldSpan = form.state.spans[pointerOf(path)];
  const oldWords = oldSpan && wordsAt(form.row.text, oldSpan);
  const isAsked = oldSpan && isAbsent(value);
  const read = (typed) => {
    if (!typed.trim()) {
      const isEmptyText = shape.kind === "text" && !shape.isNullable && field.isRequired;
      return isAsked ? { value: null, span: oldSpan } : { value: isEmptyText ? typed : empty };
    }
    if (shape.kind === "quote") return findQuote(form.row.text, typed, oldSpan);
    const typedOne = typedValue(typed, shape.kind);
    // A span that says something else than the new value would teach the wrong words.
    const fitsSpan =
      oldSpan &&
      [value, ...readingsOf(oldWords, shape.kind).values].some((it) => same(it, typedOne));
    return { value: typedOne, span: isAsked || fitsSpan ? oldSpan : undefined };
  };
  const placeholder = {
    date: "YYYY-MM-DD",
    "date-time": "YYYY-MM-DDThh:mm:ssZ",
    time: "hh:mm:ssZ",
    label: "other",
  };
  const box = element("textarea", {
    rows: 1,
    dir: "auto",
    spellcheck: false,
    field,
    ariaLabel: nameOf(path),
  });
  Object.assign(box, { value: shown(value), placeholder: placeholder[shape.kind] ?? "" });
  box.oninput = () => {
    const { value: typed, span } = read(box.value);
    form.change(stateWith(form.state, path, typed, span), box);
  };
  box.onchange = () => (box.value = shown(valueAt(form.state.answer, path)));
  return box;
}

function labelControl(form, field) {
  const { path, shape, value, empty } = field;
  const labels = [...shape.labels];
  if (shape.isNullable || !field.isRequired) labels.push({ value: empty, text: "none" });
  const isPicked = (label) => same(label.value ?? null, value ?? null);
  const box = shape.isOpen && textControl(form, field);
  const group = element("div", { className: "chips", role: "radiogroup", ariaLabel: nameOf(path) });
  const onPick = (label) => {
    form.change(stateWith(form.state, path, label.value));
    if (box) box.value = "";
  };
  if (labels.length > MOST_CHIPS || field.isInTable) {
    const option = ({ text, value: it, description }) =>
      element("option", { title: description ?? "" }, text ?? labelText(it));
    const menu = element("select", { ariaLabel: nameOf(path) }, labels.map(option));
    menu.selectedIndex = labels.findIndex(isPicked);
    menu.onchange = () => onPick(labels[menu.selectedIndex]);
    group.append(menu);
  } else {
    const name = `label${pointerOf(path)}`;
    group.append(
      ...labels.map((it, index) =>
        chip(it, index, { type: "radio", name, checked: isPicked(it), onchange: () => onPick(it) }),
      ),
    );
  }
  if (box) {
    if (labels.some(isPicked)) box.value = "";
    box.onchange = null;
    box.addEventListener("input", () => {
      for (const picked of group.querySelectorAll("input, select"))
        Object.assign(picked, { checked: false, selectedIndex: -1 });
    });
    group.append(box);
  }
  return group;
}

function tagsControl(form, { path, shape, value }) {
  const item = shapeOf(shape.branch.items, undefined);
  const unlisted = (value ?? []).filter(
    (tag) => !item.labels.some((label) => same(label.value, tag)),
  );
  const labels = [...item.labels, ...unlisted.map((tag) => ({ value: tag }))];
  const given = [valueAt(form.row.answer, path) ?? []].flat();
  const toggle = (tag, isOn) => {
    const others = (valueAt(form.state.answer, path) ?? []).filter((it) => !same(it, tag));
    // In the model's order, so that a tag that is turned off and on again is no change.
    const rank = (one) => [...given, one].findIndex((it) => same(it, one));
    return stateWith(
      form.state,
      path,
      (isOn ? [...others, tag] : others).sort((a, b) => rank(a) - rank(b)),
    );
  };
  const chips = labels.map((label, index) => {
    const onchange = ({ target }) => form.change(toggle(label.value, target.checked));
    return chip(label, index, {
      type: "checkbox",
      checked: Boolean(value?.some((it) => same(it, label.value))),
      onchange,
    });
  });
  const other = item.isOpen && nameBox("other", (tag) => form.redraw(toggle(tag, true), path));
  return element(
    "div",
    { className: "chips", role: "group", ariaLabel: nameOf(path) },
    chips,
    other,
  );
}

const cross = (title, onclick) =>
  button("×", onclick, { className: "cross", title, ariaLabel: title });

/** A radio button or a check box for a label. The first nine show the digit that picks them. */
function chip({ value, text, description }, index, properties) {
  const dataset = index < 9 ? { digit: index + 1 } : {};
  const className = text ? "chip absent" : "chip";
  return element(
    "label",
    { className, dataset, title: description ?? "" },
    element("input", properties),
    text ?? labelText(value),
  );
}

/** A box for a new tag or key, which is added on Enter or on leaving the box. */
function nameBox(placeholder, onName) {
  const box = element("input", { type: "text", placeholder, ariaLabel: placeholder });
  box.onchange = () => {
    const name = box.value.trim();
    box.value = "";
    if (name) onName(name);
  };
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || !box.value.trim()) return;
    event.preventDefault();
    event.stopPropagation();
    box.onchange();
  };
  return box;
}
