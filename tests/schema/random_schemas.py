"""Random schemas and values over a universe small enough that they often meet."""

KEYS = ["a", "b", "c", "ab"]
STRINGS = ["", "a", "b", "ab", "ba", "abc", "c0", "é", 'a"', "\n"]
NUMBERS = [0, 1, 2, 3, 4, 6, -1, -3, 10, 0.5, 1.5, -2.5, 0.25]
PATTERNS = ["^a", "b", "^[ab]{1,2}c", "[0-9]", "^(?!a)", "a[^c]", "^[^b]"]
TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"]


def value(rng, depth=2):
    match rng.randrange(7 if depth else 3):
        case 0:
            return rng.choice([None, True, False])
        case 1:
            return rng.choice(STRINGS)
        case 2:
            return rng.choice(NUMBERS)
        case 3 | 4:
            return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: value(rng, depth - 1) for key in rng.sample([*KEYS, "z"], rng.randrange(4))}


def schema(rng, depth=3, theme=None, inside=False):
    """`inside` says whether a member or item has been entered, so that `#` may be referred to."""
    if rng.random() < 0.06:
        return rng.random() < 0.7
    if inside and rng.random() < 0.06:
        return {"$ref": "#"}
    theme = theme or rng.choice(["object", "array", "string", "number"][0 if depth else 2 :])

    def same():
        return schema(rng, max(depth - 1, 0), theme if rng.random() < 0.85 else None, inside)

    def inner(kind=None):
        return schema(rng, max(depth - 2, 0), kind, True) if depth else {"type": rng.choice(TYPES)}

    def several(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    def small():
        return rng.randrange(4)

    def number():
        return rng.choice(NUMBERS)

    makers = {
        "object": {
            "properties": lambda: {key: inner() for key in keys()},
            "required": keys,
            "additionalProperties": lambda: rng.choice([False, inner()]),
            "patternProperties": lambda: {p: inner() for p in rng.sample(PATTERNS, 2)},
            "propertyNames": lambda: inner("string"),
            "minProperties": small,
            "maxProperties": small,
            "dependentRequired": lambda: {key: keys() for key in keys()},
            "dependentSchemas": lambda: {rng.choice(KEYS): same() if depth else False},
            "unevaluatedProperties": lambda: rng.choice([False, inner()]),
        },
        "array": {
            "items": inner,
            "prefixItems": lambda: several(inner),
            "minItems": small,
            "maxItems": small,
            "contains": inner,
            "minContains": small,
            "maxContains": small,
            "uniqueItems": lambda: True,
            "unevaluatedItems": lambda: rng.choice([False, inner()]),
        },
        "string": {
            "minLength": small,
            "maxLength": small,
            "pattern": lambda: rng.choice(PATTERNS),
            "enum": lambda: rng.sample(STRINGS, 3),
        },
        "number": {
            "minimum": number,
            "maximum": number,
            "exclusiveMinimum": number,
            "exclusiveMaximum": number,
            "multipleOf": lambda: rng.choice([2, 3, 0.5, 1.5, 0.25, 10]),
            "enum": lambda: rng.sample(NUMBERS, 3),
        },
    }[theme]
    chosen = rng.sample(sorted(makers), rng.randint(1, 3))
    result = {keyword: makers[keyword]() for keyword in chosen}
    if rng.random() < 0.6:
        result["type"] = rng.choice([theme, theme, theme, rng.sample(TYPES, 3)])
    if rng.random() < 0.05:
        result = {"enum": several(lambda: value(rng))}
    for _ in range(rng.randrange(3) if depth else 0):
        keyword = rng.choice(["allOf", "anyOf", "oneOf", "not", "if"])
        if keyword == "if":
            result |= {
                name: same() for name in ["if", *rng.sample(["then", "else"], rng.randint(1, 2))]
            }
        else:
            result[keyword] = same() if keyword == "not" else several(same)
    return result
