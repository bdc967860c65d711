// JSON values, which are never changed in place, and paths into them such as ["items", 0, "name"].

const isRecord = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const isNumber = (value) => typeof value === "number" || typeof value === "bigint";
const isAbsent = (value) => value === null || value === undefined;

/** An integer of 16 digits or more becomes a BigInt, since a Number would round it. */
function parseJson(text) {
  if (!/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && /^-?\d{16,}$/.test(context.source)
      ? BigInt(context.source)
      : value,
  );
}

const toJson = (value) =>
  JSON.stringify(value, (_, part) =>
    typeof part === "bigint" ? JSON.rawJSON(String(part)) : part,
  );

/** A value as a person reads and types it. */
const shown = (value) => (isAbsent(value) ? "" : typeof value === "string" ? value : toJson(value));

/** The name of a value's type in JSON Schema. */
function typeOf(value) {
  if (isAbsent(value)) return "null";
  if (isNumber(value)) return "number";
  return Array.isArray(value) ? "array" : typeof value;
}

function same(one, other) {
  if (typeOf(one) !== typeOf(other)) return false;
  if (isAbsent(one) || typeof one !== "object") return one === other;
  const keys = Object.keys(one);
  if (keys.length !== Object.keys(other).length) return false;
  return keys.every((key) => same(one[key], memberOf(other, key)));
}

/** Never an inherited property, since a field may well be named "constructor". */
const memberOf = (value, key) =>
  typeof value === "object" && value !== null && Object.hasOwn(value, key) ? value[key] : undefined;

const valueAt = (value, path) => path.reduce(memberOf, value);

/** A copy of `whole` with `value` at `path`. `undefined` removes the key or the item. */
function withValue(whole, path, value) {
  if (!path.length) return value;
  const [key, ...rest] = path;
  const member = withValue(memberOf(whole, key), rest, value);
  if (Array.isArray(whole))
    return whole.toSpliced(key, 1, ...(member === undefined ? [] : [member]));
  const copy = { ...whole, [key]: member };
  if (member === undefined) delete copy[key];
  return copy;
}

const leavesOf = (value) =>
  typeof value === "object" && value !== null ? Object.values(value).flatMap(leavesOf) : [value];

const pointerOf = (path) =>
  path.map((key) => `/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");

/** The path that `pointer` spells. Only `value` can tell an index from a key made of digits. */
function pathOf(pointer, value) {
  return pointer
    .split("/")
    .slice(1)
    .map((step) => {
      const key = Array.isArray(value)
        ? Number(step)
        : step.replaceAll("~1", "/").replaceAll("~0", "~");
      value = memberOf(value, key);
      return key;
    });
}

const isWithin = (pointer, outer) => `${pointer}/`.startsWith(`${outer}/`);

/** A path for people, who count from one: "items 1 › price". */
function nameOf(path) {
  const steps = path.map((key) => (typeof key === "number" ? ` ${key + 1}` : ` › ${key}`));
  return typeof path[0] === "string" ? steps.join("").slice(3) : `answer${steps.join("")}`;
}
