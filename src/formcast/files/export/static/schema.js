// Reads the job's JSON Schema for the form: which control a value gets, and what a new one holds.
// Whether a value is valid is for checks.js to say.

const MOST_BRANCHES = 10000;
const MOST_DEPTH = 32;
const knownBranches = new WeakMap();

/** What a `$ref` within the job's schema names. Any other reference allows anything. */
function referenced(reference) {
  if (!/^#(\/|$)/.test(reference)) return {};
  return valueAt(job.schema, pathOf(decodeURIComponent(reference), job.schema)) ?? {};
}

/** A schema's alternatives, each with no reference, no union and one type at most. */
function branchesOf(schema, depth = 0) {
  if (!isRecord(schema) || depth > MOST_DEPTH) return [{}];
  if (!knownBranches.has(schema)) {
    const { $ref, allOf = [], anyOf, oneOf, type, ...own } = schema;
    const within = (part) => branchesOf(part, depth + 1);
    // A value follows one branch out of each of these.
    const choices = [
      ...($ref === undefined ? allOf : [referenced($ref), ...allOf]).map(within),
      ...[anyOf, oneOf].filter(Boolean).map((options) => options.flatMap(within)),
      type ? [type].flat().map((name) => ({ type: name })) : [{}],
    ];
    const combined = (ones, others) =>
      ones.flatMap((one) => others.map((other) => merged(one, other))).slice(0, MOST_BRANCHES);
    knownBranches.set(schema, choices.reduce(combined, [own]));
  }
  return knownBranches.get(schema);
}

function merged(one, other) {
  const both = { ...one, ...other, required: [...(one.required ?? []), ...(other.required ?? [])] };
  if (one.properties && other.properties)
    both.properties = { ...one.properties, ...other.properties };
  return both;
}

/** All the values that a branch allows, if it lists them. */
function listedIn(branch) {
  if (Object.hasOwn(branch, "const")) return [branch.const];
  return branch.enum ?? { boolean: [true, false], null: [null] }[branch.type];
}

const declaredType = (branch) =>
  branch.type ??
  (branch.properties ? "object" : branch.items || branch.prefixItems ? "array" : null);

/** Pydantic describes a Decimal as a number or a string. */
const isDecimal = (schema) =>
  ["number", "string"].every((type) => branchesOf(schema).some((branch) => branch.type === type));

/** How well a branch suits a value: by its type, and for a record by its keys and its tag. */
function suitability(branch, value) {
  if (declaredType(branch)?.replace("integer", "number") !== typeOf(value)) return -Infinity;
  let score = 0;
  for (const [key, schema] of Object.entries(branch.properties ?? {})) {
    const listed = branchesOf(schema).map(listedIn);
    const member = memberOf(value, key);
    if (member === undefined) score -= branch.required.includes(key) ? 1 : 0;
    else if (listed.every((values) => values?.every((it) => !same(it, member))) && member !== null)
      score -= 1000;
    else score += 1;
  }
  return score;
}

/**
 * What the form needs to know of a place that holds `value`.
 *
 * `kind` is "label", "tags", "record", "list", "tuple", "quote", "text", "integer", "number",
 * "decimal", "date", "date-time" or "time". With `isOpen`, `labels` are only suggestions.
 * `variants` are the records of a union, and `branch` is the alternative that is in use.
 */
function shapeOf(schema, value) {
  const branches = branchesOf(schema);
  const others = branches.filter((branch) => branch.type !== "null");
  const scores = others.map((branch) => suitability(branch, value));
  const branch = others[scores.indexOf(Math.max(...scores))] ?? branches[0];
  const labels = others.flatMap((it) => {
    const description = Object.hasOwn(it, "const") ? it.description : "";
    return (listedIn(it) ?? it["x-labels"] ?? []).map((label) => ({ value: label, description }));
  });
  const shape = {
    branch,
    description: schema?.description ?? (labels.length ? "" : (branch.description ?? "")),
    isNullable: branches.some((it) => listedIn(it)?.includes(null) ?? !declaredType(it)),
    isOpen: !others.every(listedIn),
    labels: labels.filter((label) => label.value !== null),
    variants: others.filter((it) => declaredType(it) === "object"),
  };
  return { ...shape, kind: kindOf(schema, shape, value) };
}

function kindOf(schema, { branch, isOpen, labels }, value) {
  const type = declaredType(branch) ?? typeOf(value);
  if (!isOpen) return "label";
  if (type === "object") return "record";
  if (type === "array") {
    if (branch.prefixItems || Array.isArray(branch.items)) return "tuple";
    const items = branchesOf(branch.items);
    const areLabels = items.every((it) => listedIn(it) || it["x-labels"]);
    // Check boxes cannot show a label twice, nor one that is null or a boolean.
    const areNames = items.every((it) =>
      (listedIn(it) ?? []).every((label) => typeof label === "string" || isNumber(label)),
    );
    return areLabels && areNames && !hasRepeats(Array.isArray(value) ? value : [])
      ? "tags"
      : "list";
  }
  if (labels.length) return "label";
  if (branch["x-quote"]) return "quote";
  if (isDecimal(schema)) return "decimal";
  if (type === "integer" || type === "number") return type;
  return ["date", "date-time", "time"].includes(branch.format) ? branch.format : "text";
}

const hasRepeats = (items) => new Set(items.map(toJson)).size < items.length;

/** The key and the schema of each member of a record or a tuple: declared first, then the rest. */
function membersOf({ kind, branch }, value) {
  if (kind === "tuple") {
    const declared = branch.prefixItems ?? branch.items;
    const rest = (branch.prefixItems ? branch.items : branch.additionalItems) ?? {};
    const length = Math.max(declared.length, value?.length ?? 0);
    return Array.from({ length }, (_, key) => ({
      key,
      schema: declared[key] ?? rest,
      isRequired: true,
    }));
  }
  const keys = new Set([...Object.keys(branch.properties ?? {}), ...Object.keys(value ?? {})]);
  return [...keys].map((key) => {
    const declared = memberOf(branch.properties, key);
    const schema = declared ?? branch.additionalProperties ?? {};
    return {
      key,
      schema,
      isRequired: branch.required?.includes(key),
      isExtra: declared === undefined,
    };
  });
}

/** Whether a record is a map, whose keys the person chooses. */
const takesAnyKey = ({ branch }) => Boolean(branch.additionalProperties ?? !branch.properties);

/** The emptiest value of a shape, with null wherever the person still has to give one. */
function blankOf(shape) {
  const blank = ({ schema }) => {
    const inner = shapeOf(schema, undefined);
    return inner.isNullable ? null : blankOf(inner);
  };
  if (shape.kind === "list" || shape.kind === "tags") return [];
  if (shape.kind === "tuple") return membersOf(shape).map(blank);
  if (shape.kind !== "record")
    return !shape.isOpen && shape.labels.length === 1 ? shape.labels[0].value : null;
  const required = membersOf(shape).filter((member) => member.isRequired);
  return Object.fromEntries(required.map((member) => [member.key, blank(member)]));
}
