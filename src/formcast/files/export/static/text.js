// A row's text, with its values marked, in which words are selected by mouse or by keyboard.
//
// A span counts code points, as Python does. JavaScript counts UTF-16 units, of which an emoji has
// two. In this file a `span` is always in code points, and a `range` or an `offset` in units.

const UNSPACED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar"]
  .map((script) => `\\p{scx=${script}}`)
  .join("");
const LETTER = String.raw`[[\p{L}_]--[${UNSPACED}]]`;
const JOINERS = String.raw`\p{M}\u00ad\u200c\u200d`;
/**
 * The least that can be selected: a number such as 1.234,56, a run of letters, or any other sign.
 */
const WORD = new RegExp(
  String.raw`\p{Nd}+(?:[.,]\p{Nd}+)*|${LETTER}[${LETTER}${JOINERS}]*|\p{RGI_Emoji}|\S\p{M}*`,
  "gv",
);
const TYPING_PAUSE = 1200;
/** Ignores case and accents, which some keyboards can type only into a text box. */
const LOOSE = new Intl.Collator("en", { sensitivity: "base" });

function rangeOf(text, span) {
  if (!/[\ud800-\udfff]/.test(text)) return span;
  let offset = 0;
  let point = 0;
  return span.map((edge) => {
    for (; point < edge && offset < text.length; point++)
      offset += text.codePointAt(offset) > 0xffff ? 2 : 1;
    return offset;
  });
}

const spanOf = (text, range) =>
  range.map((offset) => offset - (text.slice(0, offset).match(/[^\0-\uffff]/gu)?.length ?? 0));

const wordsAt = (text, span) => text.slice(...rangeOf(text, span));

/** A regex's source for what was typed, in which any white space stands for any other. */
const patternOf = (typed) =>
  typed
    .trim()
    .replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")
    .replace(/\s+/g, "\\s+");

/**
 * The quote that a person has typed, in the text's own spelling, and its span. Words that occur
 * several times have a span only if one of them overlaps `near`, the old span.
 */
function findQuote(text, typed, near) {
  const whole = String.raw`(?<![\p{L}\p{N}])${patternOf(typed)}(?![\p{L}\p{N}])`;
  for (const [pattern, flags] of [
    [whole, "gu"],
    [whole, "giu"],
    [patternOf(typed), "gu"],
  ]) {
    const found = [...text.matchAll(new RegExp(pattern, flags))];
    if (!found.length) continue;
    const ranges = found.map((it) => [it.index, it.index + it[0].length]);
    const [from, to] = near ? rangeOf(text, near) : [];
    const range =
      ranges.length === 1 ? ranges[0] : ranges.find(([start, end]) => start < to && from < end);
    return { value: text.slice(...(range ?? ranges[0])), span: range && spanOf(text, range) };
  }
  return { value: typed };
}

class TextPane {
  #pane = byId("text");
  #text = "";
  #spans;
  /** The range of each word, and the two words between which the selection lies. */
  #words = [];
  #anchor = 0;
  #head = 0;
  #hasMoved = false;
  #search = { typed: "", time: 0 };

  /** `onSelect(span, isByMouse)` gets the words that the person has chosen. */
  constructor(onSelect) {
    this.#pane.onmousedown = (down) => {
      const finish = () => this.#readSelection() && onSelect(this.#span(), true);
      const isOnScrollbar = down.target === this.#pane && down.offsetX >= this.#pane.clientWidth;
      if (down.button === 0 && !isOnScrollbar) addEventListener("mouseup", finish, { once: true });
    };
    this.#pane.onkeyup = ({ key }) => key === "Tab" && this.#showSelection();
    this.#pane.onkeydown = (event) => {
      if (event.metaKey || (event.ctrlKey && !event.altKey) || !this.#words.length) return;
      const isEnter = event.key === "Enter";
      if (isEnter && this.#readSelection()) onSelect(this.#span(), false);
      else if (isEnter || this.#move(event) || this.#find(event)) this.#showSelection();
      else return;
      event.preventDefault();
      event.stopPropagation();
    };
  }

  /** Shows `text` with a mark on each span of `state`. */
  show(text, { answer, spans }) {
    const isNew = text !== this.#text;
    if (!isNew && same(spans, this.#spans)) return;
    [this.#text, this.#spans] = [text, spans];
    const marks = Object.entries(spans).map(([pointer, span]) => {
      const [start, end] = rangeOf(text, span);
      return { start, end, pointer, path: pathOf(pointer, answer) };
    });
    // Spans may overlap, so the text is cut at both ends of each.
    const edges = new Set([0, text.length, ...marks.flatMap(({ start, end }) => [start, end])]);
    const cuts = [...edges].sort((one, other) => one - other);
    const pieces = cuts.slice(1).map((to, index) => {
      const piece = text.slice(cuts[index], to);
      const over = marks.filter(({ start, end }) => start < to && to <= end);
      if (!over.length) return piece;
      const title = over.map((mark) => nameOf(mark.path)).join(", ");
      const pointers = over.map((mark) => mark.pointer);
      return coloured(element("mark", { title, pointers }, piece), over.at(-1).path);
    });
    this.#pane.replaceChildren(...pieces);
    if (!isNew) return;
    // Columns that are set apart by spaces, as in the text of a PDF, line up only in a fixed width.
    this.#pane.classList.toggle("columns", /\S {3,}\S/.test(text));
    this.#words = Array.from(text.matchAll(WORD), (it) => [it.index, it.index + it[0].length]);
    this.#anchor = this.#head = this.#pane.scrollTop = 0;
  }

  /** Outlines the words of one value, and brings them into view. */
  outline(pointer) {
    for (const mark of this.#pane.children)
      mark.className = mark.pointers.includes(pointer) ? "active" : "";
    this.#pane.querySelector(".active")?.scrollIntoView({ block: "nearest" });
  }

  /** Hands the keyboard to the text, starting from `span` if there is one. */
  focus(span) {
    if (span) this.#cover(...rangeOf(this.#text, span));
    this.#hasMoved = false;
    this.#search.typed = "";
    this.#pane.focus();
    this.#showSelection();
  }

  #range() {
    const [first, last] = [Math.min(this.#anchor, this.#head), Math.max(this.#anchor, this.#head)];
    return [this.#words[first][0], this.#words[last][1]];
  }

  #span = () => spanOf(this.#text, this.#range());

  /** Selects the words that lie wholly or partly between two offsets, and says if there are any. */
  #cover(from, to) {
    const first = this.#words.findIndex(([, end]) => end > from);
    const last = this.#words.findLastIndex(([start]) => start < to);
    const hasWords = from < to && 0 <= first && first <= last;
    if (hasWords) [this.#anchor, this.#head] = [first, last];
    return hasWords;
  }

  #readSelection() {
    if (!getSelection().rangeCount) return false;
    const { startContainer, startOffset, endContainer, endOffset } = getSelection().getRangeAt(0);
    const hasWords = this.#cover(
      this.#offsetOf(startContainer, startOffset),
      this.#offsetOf(endContainer, endOffset),
    );
    if (hasWords) this.#showSelection();
    return hasWords;
  }

  #showSelection() {
    if (!this.#words.length) return;
    getSelection().setBaseAndExtent(...this.#range().flatMap((offset) => this.#placeOf(offset)));
    const head = new Range();
    head.setStart(...this.#placeOf(this.#words[this.#head][0]));
    head.setEnd(...this.#placeOf(this.#words[this.#head][1]));
    const [word, pane] = [head.getBoundingClientRect(), this.#pane.getBoundingClientRect()];
    if (word.top < pane.top || word.bottom > pane.bottom)
      this.#pane.scrollBy(0, word.top - pane.top - pane.height / 2);
  }

  /**
   * A DOM range gives its nodes' text as it is, carriage returns included. A selection does not.
   */
  #offsetOf(node, offset) {
    const before = new Range();
    before.setStart(this.#pane, 0);
    before.setEnd(node, offset);
    return before.toString().length;
  }

  /** The text node that holds an offset, and the offset within it. */
  #placeOf(offset) {
    for (const piece of this.#pane.childNodes) {
      const node = piece.firstChild ?? piece;
      if (offset <= node.length) return [node, offset];
      offset -= node.length;
    }
  }

  /** Arrows move by a word or a line, and with Shift they extend the selection. */
  #move({ key, shiftKey, altKey }) {
    const forward = this.#pane.matches(":dir(rtl)") ? -1 : 1;
    const moves = {
      ArrowRight: () => this.#head + forward,
      ArrowLeft: () => this.#head - forward,
      ArrowDown: () => this.#wordAcross("forward", "line"),
      ArrowUp: () => this.#wordAcross("backward", "line"),
      End: () => this.#wordAcross("forward", "lineboundary"),
      Home: () => this.#wordAcross("backward", "lineboundary"),
    };
    if (altKey || !moves[key]) return false;
    this.#head = Math.max(0, Math.min(moves[key](), this.#words.length - 1));
    if (!shiftKey) this.#anchor = this.#head;
    this.#hasMoved = true;
    this.#search.typed = "";
    return true;
  }

  /**
   * The word that a caret reaches from the current one. Only the browser knows where lines wrap.
   */
  #wordAcross(direction, unit) {
    const selection = getSelection();
    const [start] = this.#words[this.#head];
    selection.collapse(...this.#placeOf(start));
    selection.modify("move", direction, unit);
    const offset = this.#offsetOf(selection.focusNode, selection.focusOffset);
    if (unit === "lineboundary" && direction === "forward")
      return this.#words.findLastIndex(([from]) => from < offset);
    // Past the end of a short line, the caret stays on that line. On an empty one it goes on.
    const lineStart = offset && this.#text.lastIndexOf("\n", offset - 1) + 1;
    const before = this.#words.findLastIndex(([from]) => from <= offset);
    const isOnLine = this.#words[before]?.[0] >= lineStart;
    const isIndent = /^[^\S\n]*\S/.test(this.#text.slice(offset, offset + 200));
    return !isOnLine && (isIndent || direction === "forward") ? before + 1 : before;
  }

  /** Typing selects the next words that start with what was typed. */
  #find({ key, timeStamp }) {
    if ([...key].length > 1) return false;
    const isNew = !this.#search.typed || timeStamp > this.#search.time + TYPING_PAUSE;
    const typed = isNew ? key.trim() : this.#search.typed + key;
    this.#search = { typed, time: timeStamp };
    if (!typed) return true;
    const wanted = typed.trimEnd();
    const first = Math.min(this.#anchor, this.#head) + (isNew && this.#hasMoved ? 1 : 0);
    for (const step of this.#words.keys()) {
      const [start] = this.#words[(first + step) % this.#words.length];
      const end = start + wanted.length;
      if (LOOSE.compare(this.#text.slice(start, end), wanted) === 0 && this.#cover(start, end))
        break;
    }
    this.#hasMoved = true;
    return true;
  }
}
