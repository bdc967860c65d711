// Small helpers for building the page.

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

/** Strings among `children` become text nodes, never markup. False and empty ones are left out. */
function element(tag, { dataset, ...properties }, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.dataset, dataset);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

const button = (text, onclick, properties) => element("button", { onclick, ...properties }, text);

const hues = new Map();

/** Gives `made` the colour of the field at `path`. All the items of a list share theirs. */
function coloured(made, path) {
  const name = pointerOf(path.filter((key) => typeof key === "string"));
  // Steps of the golden angle keep any number of hues far apart.
  if (!hues.has(name)) hues.set(name, 45 + 137.5 * hues.size);
  made.style.setProperty("--hue", hues.get(name));
  return made;
}
