// Checks an answer against the job's JSON Schema, and says what is wrong in a person's words.
// `--examples` checks it again, and also runs the validators of a Python type.

const CLOCK = String.raw`([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?`;
const ZONE = /(Z|[-+]([01]\d|2[0-3]):[0-5]\d)$/;
const DECIMAL = /^-?\d+(\.\d+)?([eE][-+]?\d+)?$/;

const EXAMPLES = {
  integer: "1234",
  number: "1234.56",
  decimal: "1234.56",
  date: "2014-05-07",
  "date-time": "2014-05-07T09:30:00Z",
  time: "09:30:00Z",
};
const NOUNS = {
  integer: "a whole number",
  number: "a number",
  decimal: "a number",
  date: "a date",
  "date-time": "a date and time",
  time: "a time",
  email: "an e-mail address",
  uri: "an address with its scheme",
  uuid: "a UUID",
  string: "text",
  boolean: "yes or no",
  array: "a list",
  object: "a record",
  null: "empty",
};
const mustBe = (kind) =>
  `Must be ${NOUNS[kind]}${kind in EXAMPLES ? `, such as ${EXAMPLES[kind]}` : ""}`;

function isDate(text) {
  const time = /^(?!0000)\d{4}-\d\d-\d\d$/.test(text) ? Date.parse(text) : NaN;
  // A day such as 30 February parses, but as another day.
  return !Number.isNaN(time) && new Date(time).toISOString().startsWith(text);
}

/** A time needs its zone, unless the model gave none, which shows that the type allows that. */
function isTime(text, given) {
  const needsZone = typeof given !== "string" || ZONE.test(given);
  return new RegExp(`^${CLOCK}$`).test(text.replace(ZONE, "")) && (!needsZone || ZONE.test(text));
}

const FORMATS = {
  date: isDate,
  time: isTime,
  "date-time": (text, given) =>
    isDate(text.slice(0, 10)) && text[10] === "T" && isTime(text.slice(11), given),
  email: (text) => /^[^\s@]+@[^\s@]+$/.test(text),
  uri: (text) => /^[a-z][a-z\d+.-]*:\S*$/i.test(text),
  uuid: (text) => /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text),
};

/** A pattern that only Python can read is left for `--examples` to check. */
function matches(pattern, text) {
  for (const flags of ["u", ""]) {
    try {
      return new RegExp(pattern, flags).test(text);
    } catch {}
  }
  return true;
}

function isMultiple(value, step) {
  if (typeof value === "bigint" && Number.isInteger(step)) return value % BigInt(step) === 0n;
  const times = Number(value) / Number(step);
  return Math.abs(times - Math.round(times)) <= 1e-12 * Math.max(1, Math.abs(times));
}

const hasType = (value, type) =>
  type === "integer"
    ? typeof value === "bigint" || Number.isInteger(value)
    : type === typeOf(value);

/** By the value's type and then by keyword: a message if the value breaks that keyword. */
const RULES = {
  number: {
    minimum: (value, limit) => value < limit && `Must be at least ${limit}`,
    maximum: (value, limit) => value > limit && `Must be at most ${limit}`,
    exclusiveMinimum: (value, limit) =>
      isNumber(limit) && value <= limit && `Must be above ${limit}`,
    exclusiveMaximum: (value, limit) =>
      isNumber(limit) && value >= limit && `Must be below ${limit}`,
    multipleOf: (value, step) => !isMultiple(value, step) && `Must be a multiple of ${step}`,
  },
  string: {
    minLength: (value, limit) =>
      [...value].length < limit && `Needs at least ${counted(limit, "character")}`,
    maxLength: (value, limit) =>
      [...value].length > limit && `May have at most ${counted(limit, "character")}`,
    format: (value, name, given) =>
      memberOf(FORMATS, name)?.(value, given) === false && mustBe(name),
    pattern: (value, pattern) => !matches(pattern, value) && `Must match ${pattern}`,
  },
  array: {
    minItems: (value, limit) => value.length < limit && `Needs at least ${counted(limit, "item")}`,
    maxItems: (value, limit) =>
      value.length > limit && `May have at most ${counted(limit, "item")}`,
    uniqueItems: (value, isAsked) => isAsked && hasRepeats(value) && "May not have an item twice",
  },
  object: {
    minProperties: (value, limit) =>
      Object.keys(value).length < limit && `Needs at least ${counted(limit, "field")}`,
    maxProperties: (value, limit) =>
      Object.keys(value).length > limit && `May have at most ${counted(limit, "field")}`,
  },
};

/**
 * Each `{ path, message }` by which `value` breaks `schema`. `row` has the text and the model's
 * answer.
 */
function* violations(schema, value, path, row) {
  const problem = (message, ...keys) => ({ path: [...path, ...keys], message });
  if (schema === false) yield problem("Is not allowed here");
  if (!isRecord(schema)) return;
  const check = (part) => [...violations(part, value, path, row)];
  const given = valueAt(row.answer, path);

  const types = [schema.type ?? []].flat();
  const listed = Object.hasOwn(schema, "const") ? [schema.const] : schema.enum;
  const isOtherType = types.length && !types.some((type) => hasType(value, type));
  if (isOtherType || listed?.every((label) => !same(label, value))) {
    const message =
      value === null ? "Needs a value" : listed ? "Must be one of the labels" : mustBe(types[0]);
    return yield { ...problem(message), isMismatch: true };
  }
  // What the model wrote followed the type, even where this page reads a keyword differently.
  if (!same(value, given)) {
    for (const [keyword, rule] of Object.entries(RULES[typeOf(value)] ?? {})) {
      const message = keyword in schema && rule(value, schema[keyword], given);
      if (message) yield problem(message);
    }
    if (typeof value === "string" && isDecimal(schema) && !DECIMAL.test(value))
      yield problem(mustBe("decimal"));
  }
  if (schema["x-quote"] && typeof value === "string" && !(value && row.text.includes(value))) {
    yield problem("Must be words of the text");
  }

  if (schema.$ref !== undefined) yield* check(referenced(schema.$ref));
  for (const part of schema.allOf ?? []) yield* check(part);
  for (const options of [schema.anyOf, schema.oneOf].filter(Boolean)) {
    // The nearest option is the one that the person is filling in.
    const distance = (found) =>
      found.reduce((sum, it) => sum + (it.isMismatch ? 1000 / (1 + it.path.length) : 1), 0);
    const outcomes = options.map(check).sort((one, other) => distance(one) - distance(other));
    yield* outcomes[0];
    if (options === schema.oneOf && outcomes[1]?.length === 0)
      yield problem("Fits more than one of its forms");
  }
  if ("not" in schema && !check(schema.not).length) yield problem("Is not allowed here");
  if ("if" in schema) yield* check(check(schema.if).length ? schema.else : schema.then);
  if (Array.isArray(value)) yield* listViolations(schema, value, path, row);
  if (isRecord(value)) yield* recordViolations(schema, value, path, row);
}

function* listViolations(schema, items, path, row) {
  const [first, rest] = Array.isArray(schema.items)
    ? [schema.items, schema.additionalItems]
    : [schema.prefixItems ?? [], schema.items];
  const check = (part, index) => [...violations(part, items[index], [...path, index], row)];
  for (const index of items.keys()) yield* check(first[index] ?? rest, index);
  if ("contains" in schema) {
    const found = items.filter((_, index) => !check(schema.contains, index).length).length;
    if (found < (schema.minContains ?? 1) || found > (schema.maxContains ?? Infinity)) {
      yield { path, message: "Has too few or too many items of a required kind" };
    }
  }
}

function* recordViolations(schema, record, path, row) {
  const required = [...(schema.required ?? [])];
  for (const [key, member] of Object.entries(record)) {
    const patterns = Object.entries(schema.patternProperties ?? {}).filter(([it]) =>
      matches(it, key),
    );
    const parts = [memberOf(schema.properties, key) ?? [], patterns.map(([, part]) => part)].flat();
    for (const part of parts.length ? parts : [schema.additionalProperties]) {
      yield* violations(part, member, [...path, key], row);
    }
    for (const { message } of violations(schema.propertyNames, key, [...path, key], row)) {
      yield { path: [...path, key], message: `Its name: ${message}` };
    }
    required.push(...(memberOf(schema.dependentRequired, key) ?? []));
    yield* violations(memberOf(schema.dependentSchemas, key), record, path, row);
  }
  for (const key of required) {
    if (!Object.hasOwn(record, key)) yield { path: [...path, key], message: "Needs a value" };
  }
}

const fileOf = (row) => row.cells.find(([name]) => name === "file")?.[1];

/** A scan that the model has read has no text, and `--examples` finds its pages by its `file`. */
const canBeExample = (row) => Boolean(row.text.trim() || (fileOf(row) && row.error === undefined));

/** All that keeps a row with this answer and these spans from being an example. */
function problemsOf(row, { answer, spans }) {
  if (!canBeExample(row))
    return [{ path: [], message: "This row has no text, so it cannot be an example" }];
  // A span with no value stands for words that the page could not read for sure.
  const unread = Object.entries(spans)
    .map(([pointer, span]) => ({ path: pathOf(pointer, answer), span }))
    .filter(({ path }) => isAbsent(valueAt(answer, path)))
    .map(({ path, span }) => {
      const words = wordsAt(row.text, span);
      return { path, words, message: `Type the value that “${shortened(words, 60)}” stands for` };
    });
  return [...unread, ...violations(job.schema, answer, [], row)];
}
