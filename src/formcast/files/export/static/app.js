// Ties the list, the text and the form together, and handles the keys that work everywhere.

const job = parseJson(byId("job").textContent);
const rows = parseJson(byId("data").textContent);
byId("data").remove();

const corrections = new Corrections(rows, showOtherTabsEdit, showProgress);
const pane = new TextPane(useWords);
const form = new AnswerForm(corrections, showState, showTarget);
const list = new RowList(rows, corrections, showRow);
let recount;

function showRow(row) {
  byId("offers").hidePopover();
  byId("work").hidden = !row;
  form.aim(null);
  if (!row) return showProgress();
  history.replaceState(null, "", `#${row.row}`);
  byId("heading").textContent = `Row ${row.row}`;
  const cells = row.cells.filter(([, cell]) => cell);
  byId("cells").replaceChildren(
    ...cells.map(([name, cell]) =>
      element("span", {}, element("span", { className: "name" }, name), " ", cell),
    ),
  );
  byId("error").textContent =
    row.error ?? (row.closed ? "The answer was closed early, so it may be cut short." : "");
  pane.show(row.text, corrections.stateOf(row));
  form.show(row);
  byId("answer").scrollTop = 0;
  showStatus(row);
}

function showOtherTabsEdit(row) {
  list.update(row);
  if (row === list.current) showRow(row);
  else showProgress();
}

function showState() {
  pane.show(list.current.text, corrections.stateOf(list.current));
  showTarget(form.target);
  list.update(list.current);
  showStatus(list.current);
  // Counting goes through every row, so it waits for a pause in the typing.
  clearTimeout(recount);
  recount = setTimeout(() => list.countLabels(), 400);
}

function showStatus(row) {
  const status = corrections.statusOf(row);
  const confidence = row.confidence === undefined ? "" : `${percent(row.confidence)} sure`;
  Object.assign(byId("status"), {
    className: status,
    textContent: STATUS_NAMES[status] ?? confidence,
  });
  byId("reset").disabled = !corrections.has(row);
  showProgress();
}

function showProgress() {
  const invalid = corrections.rows.filter((row) => corrections.statusOf(row) === "invalid").length;
  const reviewed = corrections.rows.length - invalid;
  Object.assign(byId("progress"), { max: rows.length, value: reviewed });
  byId("reviewed").textContent =
    `${count(reviewed)} reviewed${invalid ? `, ${count(invalid)} to fix` : ""}`;
  byId("unstored").hidden = !corrections.isRefused;
}

function showTarget(field) {
  pane.outline(field && pointerOf(field.path));
  const name = field && coloured(element("mark", {}, nameOf(field.path)), field.path);
  const hint = field
    ? ["Select the words for ", name]
    : [form.offers.length ? "Select words to use them as a value" : ""];
  byId("hint").replaceChildren(...hint);
}

function notify(...content) {
  byId("notice").replaceChildren(
    ...content,
    ...(content.length ? [cross("Close", () => notify())] : []),
  );
}

/** Gives selected words to the field that the person came from, or else asks where they go. */
function useWords(span, isByMouse) {
  const field = form.target;
  if (!field) return offerFields(span, isByMouse);
  form.take(field, span);
  if (!isByMouse) form.focus(field.path);
  else if (!form.target) byId("answer").focus();
}

function offerFields(span, isByMouse) {
  if (!form.offers.length) return;
  const menu = byId("offers");
  const buttons = form.offers.map(({ name, path, take }, index) => {
    const choose = () => {
      menu.hidePopover();
      take(span);
      if (form.target) return;
      // The keyboard stays in the text, where the next value is likely to be near.
      if (isByMouse) byId("answer").focus();
      else pane.focus();
    };
    const digit = element("kbd", { ariaHidden: "true" }, index < 9 && String(index + 1));
    return coloured(button([digit, name], choose, { role: "menuitem" }), path);
  });
  const words = getSelection().rangeCount ? getSelection().getRangeAt(0) : byId("text");
  const { left, bottom } = words.getBoundingClientRect();
  menu.replaceChildren(...buttons);
  menu.showPopover();
  menu.style.left = `${Math.max(0, Math.min(left, innerWidth - menu.offsetWidth - 8))}px`;
  menu.style.top = `${Math.max(0, Math.min(bottom + 6, innerHeight - menu.offsetHeight - 8))}px`;
  buttons[0].focus();
}

function confirmRow() {
  const row = list.current;
  if (!row || form.revealProblems()) return;
  corrections.set(row, { ...corrections.stateOf(row), isConfirmed: true });
  showState();
  const next = list.nextWaiting();
  if (next) list.open(next);
  else notify("Every row in this list is reviewed. Save the corrections to use them as examples.");
  byId("answer").focus();
}

function reopen(row) {
  if (!row) return;
  list.open(row);
  showState();
  byId("answer").focus();
}

function resetRow() {
  corrections.set(list.current, firstState(list.current));
  reopen(list.current);
}

function save() {
  const { valid = [], invalid = [] } = Object.groupBy(corrections.rows, (row) =>
    corrections.statusOf(row) === "invalid" ? "invalid" : "valid",
  );
  const download = `${job.name.replace(/(\.\w+)?(\.gz)?$/, "")}.corrections.jsonl`;
  if (valid.length) {
    const href = URL.createObjectURL(corrections.examples(valid));
    element("a", { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    corrections.hasUnsaved = invalid.length > 0;
  }
  const saved = valid.length
    ? `Saved ${counted(valid.length, "row")} as ${download}, which --examples reads.`
    : "There is nothing to save yet: confirm or correct a row first.";
  const links = invalid.slice(0, 5).map((row) => {
    const [{ path, message }] = corrections.problemsOf(row);
    return button(`Row ${row.row}, ${nameOf(path)}: ${message}`, () => {
      list.open(row);
      form.revealProblems();
    });
  });
  const leftOut = ` Left out ${counted(invalid.length, "row")} whose answer does not fit the type:`;
  notify(saved, ...(invalid.length ? [element("strong", {}, leftOut), ...links] : []));
}

function step(by) {
  list.step(by);
  byId("answer").focus();
}

/** A digit picks a label of the field that the person is in, or else of the first such field. */
function pickByDigit(digit, focused) {
  const group = focused.closest(".chips") ?? byId("answer").querySelector(".chip")?.parentElement;
  group?.querySelectorAll(".chip input")[digit - 1]?.click();
}

function menuKeys(menu) {
  const buttons = [...menu.children];
  const move = (by) => () =>
    buttons.at((buttons.indexOf(document.activeElement) + by) % buttons.length).focus();
  const digits = buttons.slice(0, 9).map((made, index) => [index + 1, () => made.click()]);
  const close = () => {
    menu.hidePopover();
    pane.focus();
  };
  return { ArrowDown: move(1), ArrowUp: move(-1), Escape: close, ...Object.fromEntries(digits) };
}

/** What a key does where the focus is, if it does anything of ours. */
function actionOf({ key, target, ctrlKey, metaKey, altKey, shiftKey, repeat, isComposing }) {
  if (isComposing || byId("keys").open) return;
  const isTyping = target.matches("textarea, select, [type=text], [type=search]");
  const isOnField = target.matches("#answer :is(input, textarea, select)");
  const confirmOnce = () => repeat || confirmRow();
  if ((ctrlKey || metaKey) && !altKey) {
    const selectWords = () =>
      pane.focus(
        form.target && corrections.stateOf(list.current).spans[pointerOf(form.target.path)],
      );
    const undo = !shiftKey && target.id !== "search" && (() => reopen(corrections.undo()));
    return { enter: confirmOnce, s: save, e: selectWords, z: undo }[key.toLowerCase()];
  }
  if (altKey) return { ArrowDown: () => step(1), ArrowUp: () => step(-1) }[key];
  if (byId("offers").contains(target)) return menuKeys(byId("offers"))[key];
  if (key === "Escape")
    return () =>
      target.id === "text" && form.target ? form.focus(form.target.path) : byId("answer").focus();
  if (key === "Enter" && !shiftKey) {
    if (isOnField) return () => form.focusNext(target) || byId("confirm").focus();
    if (target.id === "search") return () => byId("answer").focus();
    return !target.matches("button, summary, select") && confirmOnce;
  }
  if (isTyping) return;
  if (/^[1-9]$/.test(key) && list.current) return () => pickByDigit(Number(key), target);
  return { j: () => step(1), k: () => step(-1), "/": () => byId("search").focus(), "?": showKeys }[
    key
  ];
}

const showKeys = () => byId("keys").showModal();

addEventListener("keydown", (event) => {
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener(
  "mousedown",
  ({ target }) => byId("offers").contains(target) || byId("offers").hidePopover(),
);
addEventListener("beforeunload", (event) => {
  if (corrections.pending || (corrections.isRefused && corrections.hasUnsaved))
    event.preventDefault();
});
byId("confirm").onclick = confirmRow;
byId("reset").onclick = resetRow;
byId("save").onclick = save;
byId("help").onclick = showKeys;
byId("close-keys").onclick = () => byId("keys").close();

const failed = rows.filter((row) => row.error !== undefined).length;
const closedEarly = rows.filter((row) => row.closed).length;
byId("totals").textContent = [
  counted(rows.length, "row"),
  ...(failed ? [`${count(failed)} failed`] : []),
  ...(closedEarly ? [`${count(closedEarly)} closed early`] : []),
].join(", ");

corrections.settled.then(() => {
  // The address names the open row, so that a reload comes back to it.
  const named = rows.find((row) => location.hash === `#${row.row}`);
  list.countLabels();
  list.filter();
  list.open(named ?? list.nextWaiting(0) ?? list.current);
  byId("answer").focus();
});
