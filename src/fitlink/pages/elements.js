// Making elements, and writing numbers. Names reach a page only as text nodes, never as markup.

const HUES = [255, 165, 65, 310, 205, 120, 285, 350, 90, 230, 145]; // Red is kept for warnings.

const byId = (id) => document.getElementById(id);
const pageData = JSON.parse(byId("data").textContent);

// A child is a node, a string, a list of them, or something false, which is left out.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of children.flat(2)) if (child) made.append(child);
  return made;
}

function button(className, action, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", action);
  return made;
}

function labelled(made, label) {
  made.setAttribute("aria-label", label);
  return made;
}

function placed(made, { x, y, width, height }) {
  Object.assign(made.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
  return made;
}

function tinted(made, hue, chroma = 0.085) {
  made.style.setProperty("--hue", hue);
  made.style.setProperty("--chroma", chroma);
  return made;
}

// `choices` are pairs of a value and its label.
function menu(label, choices, action) {
  const options = choices.map(([value, text]) => new Option(text, value));
  const made = labelled(element("select", "", options), label);
  made.addEventListener("change", () => action(made.value));
  return made;
}

function meter(used, limit) {
  const fill = element("div", "");
  fill.style.width = `${(100 * clamp(used, 0, limit)) / (limit || 1)}%`;
  return element("div", used > limit ? "meter over" : "meter", used > 0 && fill);
}

const clamp = (number, least, most) => Math.max(Math.min(number, most), least);
const sumOf = (things, amount) => things.reduce((sum, thing) => sum + amount(thing), 0);
const largestFirst = (things) => things.sort((one, other) => other.size - one.size);
const joined = (things, separator) => things.flatMap((thing) => [separator, thing]).slice(1);

const digits = new Intl.NumberFormat("en-US").format;
const counted = (number, noun) => `${digits(number)} ${noun}${number === 1 ? "" : "s"}`;
const bytes = (number) => counted(number, "byte");
const shortBytes = (number) => `${digits(number)} B`;
const withSeparators = (text) => text.replace(/(?<![\w.])\d{4,}(?= (of \d+ )?bytes)/g, (found) => digits(BigInt(found)));

// Addresses are given as text, because JavaScript's numbers have only 53 bits.
const hex = (start, offset = 0) => "0x" + (BigInt(start) + BigInt(offset)).toString(16).padStart(8, "0");

function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

function roundedBytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.abs(size) || 1) / 10), 3);
  return power ? `${digits(Number((size / 1024 ** power).toFixed(1)))} ${"KMG"[power - 1]}iB` : shortBytes(size);
}
