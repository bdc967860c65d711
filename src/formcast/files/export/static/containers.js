// The form's controls for values with members: a record, a list, and a list of records as a table.

function recordControl(form, field) {
  const { path, shape, value } = field;
  if (isAbsent(value)) {
    return element(
      "div",
      {},
      button("Add", () => form.set(path, blankOf(shape)), {
        className: "add",
        ariaLabel: `Add ${nameOf(path)}`,
      }),
    );
  }
  const members = editableMembers(shape, value).map((member) => {
    const inner = {
      ...member,
      path: [...path, member.key],
      isOffered: field.isOffered,
      isInTable: field.isInTable,
    };
    const { description, kind } = shapeOf(member.schema, memberOf(value, member.key));
    const name = typeof member.key === "number" ? String(member.key + 1) : member.key;
    const heading = element(
      "div",
      { className: "name" },
      name,
      description && element("small", {}, description),
    );
    heading.onclick = () => form.focus(inner.path);
    return element("div", { className: `member of-${kind}` }, heading, form.slot(inner));
  });
  return element(
    "div",
    { className: "members" },
    variantMenu(form, field),
    members,
    keyBox(form, field),
  );
}

/** For a union of records: which of them this one is. Fields that both have keep their values. */
function variantMenu(form, { path, shape }) {
  if (shape.variants.length < 2) return null;
  const names = shape.variants.map((branch) => {
    const tags = leavesOf(blankOf({ ...shape, branch })).filter(Boolean);
    const keys = Object.keys(branch.properties ?? {});
    return branch.title ?? shortened((tags.length ? tags : keys).join(", "), 40);
  });
  const menu = element(
    "select",
    { ariaLabel: `Kind of ${nameOf(path)}` },
    names.map((name) => element("option", {}, name)),
  );
  menu.selectedIndex = shape.variants.indexOf(shape.branch);
  menu.onchange = () => {
    const branch = shape.variants[menu.selectedIndex];
    const blank = blankOf({ ...shape, branch });
    const isKept = ([key]) => memberOf(branch.properties, key) && isAbsent(memberOf(blank, key));
    const kept = Object.entries(valueAt(form.state.answer, path)).filter(isKept);
    form.set(path, { ...blank, ...Object.fromEntries(kept) });
  };
  return menu;
}

/** For a map: a box in which to name a new entry. */
function keyBox(form, { path, shape }) {
  if (shape.kind !== "record" || !takesAnyKey(shape)) return null;
  return nameBox("new key", (key) => {
    const inner = [...path, key];
    const blank = blankOf(shapeOf(shape.branch.additionalProperties, undefined));
    if (valueAt(form.state.answer, inner) === undefined) form.set(inner, blank);
    else form.focus(inner);
  });
}

function listControl(form, field) {
  const { path, shape } = field;
  const values = field.value ?? [];
  const schema = shape.branch.items ?? {};
  const items = values.map((value, index) => ({
    path: [...path, index],
    schema,
    value,
    shape: shapeOf(schema, value),
    isRequired: true,
    isInTable: field.isInTable,
  }));
  // Where the type does not say what its items are, a new one is like the last.
  const model = declaredType(branchesOf(schema)[0])
    ? shapeOf(schema, undefined)
    : shapeOf(schema, values.at(-1));
  const added = [...path, values.length];
  const extended = () => {
    const state = field.value ? form.state : stateWith(form.state, path, []);
    return stateWith(state, added, blankOf(model));
  };
  const isTable =
    model.kind === "record" && items.every((item) => isRecord(item.value)) && !takesAnyKey(model);
  const body = isTable
    ? recordTable(form, items, model, field.isOffered)
    : items.map((item) => form.slot({ ...item, isItem: true }));
  const firsts =
    model.kind === "record"
      ? membersOf(model).map((it) => ({ ...it, path: [...added, it.key] }))
      : [{ path: added, schema }];
  for (const first of field.isOffered ? firsts : []) {
    if (!takesWords(shapeOf(first.schema, undefined))) continue;
    const name = `new ${[nameOf(path), first.key].filter(Boolean).join(" › ")}`;
    form.offers.push({
      name,
      path: first.path,
      take: (span) => form.take(first, span, extended()),
    });
  }
  const text = model.kind === "record" ? "Add a row" : "Add";
  const add = button(text, () => form.redraw(extended(), added), {
    className: "add",
    ariaLabel: `${text} to ${nameOf(path)}`,
  });
  return element("div", {}, body, add);
}

function recordTable(form, items, model, isOffered) {
  const members = items.map((item) => editableMembers(item.shape, item.value));
  const columns = new Map(
    (items.length ? members.flat() : editableMembers(model)).map((it) => [it.key, it]),
  );
  const hasVariants = model.variants.length > 1;
  const rows = items.map((item, index) => {
    const cells = [...columns.keys()].map((key) => {
      const member = members[index].find((it) => it.key === key);
      const field = {
        ...member,
        path: [...item.path, key],
        isInTable: true,
        isOffered: isOffered && index === items.length - 1,
      };
      return element("td", {}, member && form.slot(field));
    });
    const number = element("th", { scope: "row" }, String(index + 1));
    const variant = hasVariants && element("td", {}, variantMenu(form, item));
    const row = element(
      "tr",
      { path: item.path },
      number,
      variant,
      cells,
      element("td", {}, form.dropButton(item.path)),
    );
    form.slots.set(pointerOf(item.path), row);
    return row;
  });
  const headings = [...columns.values()].map(({ key, schema }) =>
    element("th", { title: shapeOf(schema).description }, key),
  );
  const head = element(
    "tr",
    {},
    element("th", {}),
    hasVariants && element("th", {}, "kind"),
    headings,
    element("th", {}),
  );
  return element(
    "div",
    { className: "scroller" },
    element("table", {}, element("thead", {}, head), element("tbody", {}, rows)),
  );
}

/** A record's members without its tag in a union, which the menu of variants stands for. */
function editableMembers(shape, value) {
  const isTag = ({ schema }) => {
    const { labels, isNullable, isOpen } = shapeOf(schema, undefined);
    return shape.variants.length > 1 && labels.length === 1 && !isNullable && !isOpen;
  };
  return membersOf(shape, value).filter((member) => !(member.isRequired && isTag(member)));
}
