// Reads a number or a date from words of any language. Nothing is guessed: "1.234" and "05/07/2014"
// each have two readings, and the person is asked which is meant.

/** A number with its separators, of which a space or an apostrophe can only set off thousands. */
const NUMBER = /(?:(?<![\p{L}\d])\.)?\d+(?:[.,]\d+|['’ \u00a0\u2009\u202f]\d{3}(?!\d))*/gu;
const NUMBER_KINDS = ["integer", "number", "decimal"];
const CURRENCIES = new Set([
  ...Intl.supportedValuesOf("currency"),
  ..."US R RM RP RS FR KR ZŁ KČ FT 円 元 원".split(" "),
]);
const LANGUAGES =
  "en ar bg ca cs da de el es et fi fr he hi hr hu id it lt ms nb nl pl pt ro ru sk sl sr sv tr uk";

/**
 * With the digits and separators of other scripts as ours. Unicode has each script's ten in a row.
 */
function westernDigits(text) {
  const digit = (char) => {
    let value = 0;
    while (/\p{Nd}/u.test(String.fromCodePoint(char.codePointAt(0) - value - 1))) value += 1;
    return value % 10;
  };
  return text
    .replace(/\p{Nd}/gu, digit)
    .replace(/[．٫]/g, ".")
    .replace(/[，٬]/g, ",");
}

/** Each number that `digits` may mean, spelled as in JSON: "1.234" is "1.234" or "1234". */
function numberSpellings(digits) {
  const [, whole, decimals] = /^(.*)[.,](\d+)$/s.exec(digits) ?? [];
  // Thousands come in threes, or in India in twos before the last three.
  const isWhole = (text) =>
    /^(\d+|[1-9]\d{0,2}(\D)(\d{3}\2)*\d{3}|[1-9]\d?(,\d\d)+,\d{3})$/.test(text);
  const plain = (text) => text.replace(/\D/g, "").replace(/^0+/, "") || "0";
  const hasDecimals =
    decimals && (!whole || isWhole(whole)) && !whole.includes(digits[whole.length]);
  return [hasDecimals && `${plain(whole)}.${decimals}`, isWhole(digits) && plain(digits)].filter(
    Boolean,
  );
}

/** The JSON value of a number's spelling, with all of its digits where the type can keep them. */
function numberValue(spelling, kind) {
  if (/^-?\d{16,}$/.test(spelling)) return BigInt(spelling);
  return kind === "decimal" && spelling.replace(/\D/g, "").length > 15
    ? spelling
    : Number(spelling);
}

function readNumber(words, kind) {
  const text = westernDigits(words);
  const found = [...text.matchAll(NUMBER)];
  if (found.length !== 1) return { values: [], isSure: false };
  const [{ 0: digits, index }] = found;
  const before = text.slice(0, index);
  // In "12,-" the dash stands for the cents.
  const after = text.slice(index + digits.length).replace(/^[.,][-–—]+/, "");
  const rest =
    `${before.replace(/[-−+]/, " ")} ${after}`.toUpperCase().match(/[^\s\p{Sc}.,:]+/gu) ?? [];
  // Any other word may change the value, as in "1.5 million", "20%", "(12.50)" and "12.50 CR".
  const isPlain = rest.every((word) => CURRENCIES.has(word)) && !/[-−]\s/.test(before);
  const mayBeNegative = /[-−–(]/.test(before + after);
  const signs = !mayBeNegative ? [""] : isPlain ? ["-"] : ["-", ""];
  const values = signs
    .flatMap((sign) =>
      numberSpellings(digits).map((spelling) => numberValue(sign + spelling, kind)),
    )
    .filter((value) => kind !== "integer" || hasType(value, "integer"));
  return { values, isSure: isPlain && values.length === 1 };
}

const monthsByName = new Map();
const nameKey = (word) =>
  word
    .toLowerCase()
    .normalize("NFD")
    .replace(/[\p{M}.]/gu, "");

/** The months that a word may name. "Listopad" is November in Polish and October in Croatian. */
function monthsNamed(word) {
  if (!monthsByName.size) {
    for (const language of LANGUAGES.split(" ")) {
      // Many languages decline a month's name when a day stands beside it.
      for (const options of ["long", "short"].flatMap((month) => [
        { month },
        { month, day: "numeric" },
      ])) {
        const format = new Intl.DateTimeFormat(language, { ...options, calendar: "gregory" });
        for (let month = 1; month <= 12; month++) {
          const parts = format.formatToParts(new Date(2001, month - 1, 15));
          const name = nameKey(parts.find((part) => part.type === "month").value);
          monthsByName.set(name, (monthsByName.get(name) ?? new Set()).add(month));
        }
      }
    }
  }
  return monthsByName.get(nameKey(word)) ?? [];
}

function readDate(words) {
  const text = westernDigits(words).replace(/[T\s]\d\d?:\d\d[\d:.]*(Z|[-+]\d\d:?\d\d)?/, " ");
  const numbers = /^\s*\d{8}\s*$/.test(text)
    ? /(\d{4})(\d\d)(\d\d)/.exec(text).slice(1)
    : (text.match(/\d+/g) ?? []);
  const [a, b, c] = numbers;
  const months = (text.match(/[\p{L}\p{M}]{3,}/gu) ?? []).flatMap((word) => [...monthsNamed(word)]);
  let orders = [];
  if (numbers.length === 2)
    orders = months.flatMap((month) => [
      [b, month, a],
      [a, month, b],
    ]);
  if (numbers.length === 3 && !months.length)
    orders = [
      [c, b, a],
      [c, a, b],
      [a, b, c],
    ];
  const twoDigits = (number) => String(number).padStart(2, "0");
  const dates = orders
    .filter(([year]) => year.length === 4 || year.length === 2)
    .map(([year, month, day]) => `${year.padStart(4, "20")}-${twoDigits(month)}-${twoDigits(day)}`);
  const values = [...new Set(dates.filter(isDate))];
  // A year of two digits could be of any century.
  return { values, isSure: values.length === 1 && numbers.some((number) => number.length === 4) };
}

/**
 * The `values` that words may stand for in a field of this kind, and whether the first `isSure`.
 */
function readingsOf(words, kind) {
  if (NUMBER_KINDS.includes(kind)) return readNumber(words, kind);
  if (kind === "date") return readDate(words);
  const isSure = FORMATS[kind]?.(words) ?? true;
  return { values: isSure ? [words] : [], isSure };
}

/**
 * The value of what a person typed. Text that cannot be read stays text, for the checks to flag.
 */
function typedValue(typed, kind) {
  if (!(kind in EXAMPLES)) return typed;
  const text = typed.trim();
  // A point that the person types is a decimal point, so that there is a way to say 1.234.
  if (NUMBER_KINDS.includes(kind) && DECIMAL.test(text) && Number.isFinite(Number(text))) {
    return numberValue(text, kind);
  }
  const { values, isSure } = readingsOf(text, kind);
  return isSure ? values[0] : text;
}
