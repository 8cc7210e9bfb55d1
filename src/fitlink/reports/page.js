
"use strict";
// The script of the size report. Names reach the page only as text nodes, never as markup.

const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const MOST_ROWS = 300;
const LARGEST_COUNT = 20;
const MOST_PART_ROWS = 2000;
const LONGEST_UNBROKEN = 32;
const TITLE_HEIGHT = 17;
const SMALLEST_BOX = 150; // In square pixels. Smaller ones are drawn together as one.
const HUES = [255, 165, 65, 310, 205, 25, 120, 285, 350, 90, 230, 145];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, action, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", action);
  return made;
}

const digits = (number) => number.toLocaleString("en-US");
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const hex = (start, offset = 0) => "0x" + (BigInt(start) + BigInt(offset)).toString(16).padStart(8, "0");
const at = (start, offset) => (start === null ? "" : ` at ${hex(start, offset)}`);
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

function brief(size) {
  const power = Math.min(Math.floor(Math.log2(Math.abs(size) || 1) / 10), 3);
  if (!power) return `${size} B`;
  return `${Number((size / 1024 ** power).toFixed(1))} ${"KMG"[power - 1]}iB`;
}

function meter(used, limit) {
  const fill = element("div", "");
  fill.style.width = percent(Math.max(Math.min(used, limit), 0), limit);
  return element("div", used > limit ? "meter over" : "meter", fill);
}

// The tree: memories, then sections, archives and objects or C++ scopes, then items.

function scopesOf(name) {
  const scopes = [];
  if (!name.includes("::")) return scopes;
  const plain = name.replaceAll("(anonymous namespace)", "{anonymous}");
  let word = "";
  for (let i = 0, depth = 0; i < plain.length; i++) {
    const letter = plain[i];
    if (letter === "<") depth++;
    else if (letter === ">") depth--;
    else if (depth) continue;
    else if (letter === "(" || word === "operator") break;
    else if (letter === " ") [word, scopes.length] = ["", 0]; // That was the return type.
    else if (letter !== ":") word += letter;
    else if (word) {
      scopes.push(word);
      word = "";
    }
  }
  return scopes;
}

function itemsOf(memory, line) {
  if (line.section === null) {
    return [{ name: line.name, size: line.size, kind: line.kind, memory, line, offset: 0, from: [] }];
  }
  let end = 0;
  return report.sections[line.section].items.map(([name, size, kind, owner]) => {
    const offset = end;
    end += size;
    const from = owner ? files[owner] : report.kinds[kind] === "padding" ? [name] : scopesOf(name);
    return { name, size, kind: report.kinds[kind], memory, line, offset, owner, from };
  });
}

function group(name, parent, isSection) {
  return { name, parent, isSection, size: 0, children: [], groups: new Map() };
}

function buildTree(chosen, bySection) {
  const root = group("All", null);
  for (const item of chosen) {
    const section = bySection && item.line.section !== null ? [item.line.name] : [];
    let node = root;
    root.size += item.size;
    for (const name of [item.memory.name, ...section, ...item.from]) {
      if (!node.groups.has(name)) {
        node.groups.set(name, group(name, node, name === item.line.name));
        node.children.push(node.groups.get(name));
      }
      node = node.groups.get(name);
      node.size += item.size;
    }
    node.children.push(item);
    item.parent = node;
  }
  return root;
}

const largestFirst = (nodes) => nodes.sort((one, other) => other.size - one.size);
const pathTo = (node) => (node.parent ? [...pathTo(node.parent), node] : [node]);

function leavesOf(node, found = []) {
  if (node.children) node.children.forEach((child) => leavesOf(child, found));
  else found.push(node);
  return found;
}

function whereIs(item) {
  const section = item.line.section === null ? "" : item.line.name;
  return [item.memory.name, section, ...(item.owner ? item.from : [])].filter(Boolean).join(" › ");
}

function describe(node) {
  const size = `${digits(node.size)} bytes`;
  if (node.children) return `${size} · ${pathTo(node).map((each) => each.name).join(" › ")}`;
  return `${size}${at(node.line.address, node.offset)} · ${node.kind} · ${whereIs(node)} · ${node.name}`;
}

// The treemap (Bruls, Huizing and van Wijk, "Squarified Treemaps").

function* squarify(nodes, { x, y, width, height }) {
  const scale = (width * height) / nodes.reduce((sum, node) => sum + node.size, 0);
  for (let first = 0; first < nodes.length; ) {
    const side = Math.min(width, height);
    let [end, area, worst] = [first, 0, Infinity];
    for (; end < nodes.length; end++) {
      const grown = area + nodes[end].size * scale;
      const square = (grown / side) ** 2;
      const ratio = Math.max((nodes[first].size * scale) / square, square / (nodes[end].size * scale));
      if (ratio > worst) break;
      [area, worst] = [grown, ratio];
    }
    const [depth, upright] = [area / side, width > height];
    for (let along = 0; first < end; first++) {
      const length = (nodes[first].size * scale) / depth;
      yield upright
        ? [nodes[first], { x, y: y + along, width: depth, height: length }]
        : [nodes[first], { x: x + along, y, width: length, height: depth }];
      along += length;
    }
    if (upright) [x, width] = [x + depth, width - depth];
    else [y, height] = [y + depth, height - depth];
  }
}

function colourOf(node) {
  while (node.children) node = largestFirst(node.children)[0];
  if (["padding", "reserved"].includes(node.kind)) return { hue: 255, chroma: 0.01 };
  const family = node.owner ? node.from[0] : node.from.slice(0, 2).join("::") || node.line.name;
  if (!hues.has(family)) hues.set(family, HUES[hues.size % HUES.length]);
  return { hue: hues.get(family), chroma: 0.085 };
}

function shortName({ name, owner, from }) {
  const scope = owner || !from?.length ? "" : from.at(-1).replace("{anonymous}", "namespace)") + "::";
  return name.includes(scope) ? name.slice(name.indexOf(scope) + scope.length) : name;
}

function drawBox(node, box, className, into) {
  const made = element("div", `box ${className}`);
  if (box.width > 34 && box.height > 16) made.append(shortName(node));
  if (box.width > 50 && box.height > 16) made.append(element("small", "", brief(node.size)));
  const [width, height] = [Math.max(box.width - 1, 0), Math.max(box.height - 1, 0)];
  made.style.cssText = `left:${box.x}px;top:${box.y}px;width:${width}px;height:${height}px`;
  const { hue, chroma } = colourOf(node);
  made.style.setProperty("--hue", hue);
  made.style.setProperty("--chroma", node.isRest ? chroma / 2 : chroma);
  if (box.width < 10) made.style.padding = 0;
  made.node = node;
  into.append(made);
  return made;
}

function drawChildren(parent, area, into) {
  const nodes = largestFirst(parent.children).filter((node) => node.size > 0);
  const least = (SMALLEST_BOX * parent.size) / (area.width * area.height);
  const firstSmall = nodes.findIndex((node, i) => i >= MOST_ROWS || (i > 3 && node.size < least));
  if (firstSmall >= 0 && firstSmall < nodes.length - 1) {
    const children = nodes.splice(firstSmall);
    const size = children.reduce((sum, node) => sum + node.size, 0);
    nodes.push({ name: `${digits(children.length)} smaller`, parent, size, children, isRest: true });
  }
  for (const [node, box] of squarify(nodes, area)) {
    if (node.children && !node.isRest && box.width > 70 && box.height > 3 * TITLE_HEIGHT) {
      const level = node.parent === root ? "memory" : node.isSection ? "outer" : "";
      drawBox(node, box, `group ${level}`, into);
      const [x, y] = [box.x + 2, box.y + TITLE_HEIGHT];
      drawChildren(node, { x, y, width: box.width - 4, height: box.height - TITLE_HEIGHT - 2 }, into);
    } else {
      drawBox(node, box, box.height > 33 ? "leaf tall" : "leaf", into);
    }
  }
}

function drawTreemap() {
  const [boxes, { clientWidth, clientHeight }] = [new DocumentFragment(), byId("treemap")];
  drawChildren(current, { x: 0, y: 0, width: clientWidth, height: clientHeight }, boxes);
  byId("treemap").replaceChildren(boxes);
}

// The list beside it, and moving about.

function drawRow(node, withPlace) {
  const row = button(
    "row",
    () => (node.children ? show(node) : reveal(node)),
    element("span", "name", node.name),
    element("span", "size", digits(node.size)),
    element("span", "soft", percent(node.size, current.size)),
    withPlace ? element("span", "where", whereIs(node)) : meter(node.size, Math.max(node.size, current.size)),
  );
  row.title = node.name;
  row.node = node;
  return row;
}

function drawList() {
  const searching = Boolean(byId("search").value.trim());
  const nodes = largestFirst(searching ? leavesOf(current) : current.children);
  const hasRoom = !searching && nodes.length < LARGEST_COUNT && nodes.some((node) => node.children);
  const largest = hasRoom ? largestFirst(leavesOf(current)).slice(0, LARGEST_COUNT) : [];
  const rest = nodes.slice(MOST_ROWS);
  const restSize = rest.reduce((sum, node) => sum + node.size, 0);
  const note = rest.length ? `${digits(rest.length)} more, ${digits(restSize)} bytes` : "";
  byId("list").replaceChildren(
    ...nodes.slice(0, MOST_ROWS).map((node) => drawRow(node, searching)),
    element("p", "soft", nodes.length ? note : "Nothing matches."),
    ...(largest.length ? [element("h3", "", "Largest items")] : []),
    ...largest.map((node) => drawRow(node, true)),
  );
  byId("list").scrollTop = 0;
}

function show(node) {
  current = node;
  const steps = pathTo(node).map((step) => button("", () => show(step), step.name));
  byId("path").replaceChildren(...steps.flatMap((step) => [element("span", "", "›"), step]).slice(1));
  byId("status").textContent = describe(node);
  drawTreemap();
  drawList();
}

function reveal(item) {
  if (item.parent !== current) show(item.parent);
  byId("status").textContent = describe(item);
}

function rebuild() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (item) => {
    item.text ??= `${item.name} ${whereIs(item)}`.toLowerCase();
    return words.every((word) => item.text.includes(word));
  };
  root = buildTree(words.length ? items.filter(matches) : items, byId("grouping").value === "section");
  if (words.length) root.name = "Matches";
  show(root);
}

function showLine(memory, line) {
  [byId("search").value, byId("grouping").value] = ["", "section"];
  rebuild();
  const node = root.groups.get(memory.name);
  show(node.groups.get(line.name) ?? node);
}

// The memory map, and the further parts.

function drawMemory(memory) {
  const { name, origin, length, used } = memory;
  const whole = Math.max(length ?? 0, used);
  const [bar, legend] = [element("div", "bar"), element("div", "legend")];
  const classOf = (line) =>
    (report.sections[line.section]?.holds ?? "padding") + (line.kind === "load image" ? " image" : "");
  memory.lines.forEach((line, i) => {
    const shared = memory.lines[i + 1]?.kind === "overlap" ? memory.lines[i + 1].size : 0;
    if (line.size < 0) return;
    const piece = element("div", classOf(line));
    piece.style.width = `${(100 * (line.size + shared)) / whole}%`;
    piece.title = `${line.name}: ${digits(line.size)} bytes${at(line.address)}`;
    piece.addEventListener("click", () => showLine(memory, line));
    bar.append(piece);
  });
  const named = new Set(largestFirst([...memory.lines]).slice(0, 5));
  for (const line of memory.lines.filter((each) => named.has(each))) {
    const swatch = element("span", `swatch ${classOf(line)}`);
    const size = element("span", "soft", ` ${brief(line.size)}`);
    legend.append(button("", () => showLine(memory, line), swatch, line.name, size));
  }

  const heading = element("div", "heading", element("h2", "", name));
  if (length === null) {
    heading.append(`${digits(used)} bytes`);
    return element("div", "card", heading, bar, legend);
  }
  const share = element("b", used > length ? "over" : "", percent(used, length));
  heading.append(element("p", "", element("span", "soft", `${digits(used)} of ${digits(length)} bytes · `), share));
  let left = `${digits(length - used)} bytes free`;
  if (used > length) {
    left = element("span", "over", `${digits(used - length)} bytes too many`);
    bar.appendChild(element("div", "excess")).style.width = percent(used - length, whole);
  }
  const ends = [hex(origin), left, hex(origin, whole)].map((end) => element("span", "", end));
  return element("div", "card", heading, bar, element("div", "ends", ...ends), legend);
}

function drawPart({ title, summary, columns, rows }) {
  const isNumber = (cell) => typeof cell === "number" || /^[+-]\d+$|^\d+\+$/.test(cell);
  const classes = columns.map((_, i) => {
    if (rows.every((row) => isNumber(row[i]))) return "number";
    return rows.some((row) => row[i].length > LONGEST_UNBROKEN) ? "long" : "";
  });
  const content = (cell) =>
    typeof cell === "object" ? meter(cell.used, cell.limit) : typeof cell === "number" ? digits(cell) : cell;
  const line = (tag, cells) =>
    element("tr", "", ...cells.map((cell, i) => element(tag, classes[i], content(cell))));
  const lines = rows.slice(0, MOST_PART_ROWS).map((row) => line("td", row));
  const card = element("section", "card", element("h2", "", title), element("p", "soft", summary));
  if (rows.length) card.append(element("table", "", line("th", columns), ...lines));
  if (rows.length > lines.length) card.append(`${digits(rows.length - lines.length)} more are in the JSON.`);
  return card;
}

const files = report.owners.map((names) => names.filter(Boolean).map(baseName));
const items = report.memories.flatMap((memory) => memory.lines.flatMap((line) => itemsOf(memory, line)));
const hues = new Map();
let root, current, typing;

document.title = `Sizes of ${report.name}`;
byId("name").textContent = report.name;
byId("totals").append(
  ...["flash ", element("b", "", digits(report.flash)), " bytes · "],
  ...["RAM ", element("b", "", digits(report.ram)), " bytes"],
);
byId("totals").hidden = !report.flash && !report.ram;
byId("memories").append(...report.memories.map(drawMemory));
for (const part of report.parts) {
  const card = byId("parts").appendChild(drawPart(part));
  byId("shortcuts").append(button("", () => card.scrollIntoView(), part.title));
}
byId("grouping").hidden = report.owners.length < 2;
byId("grouping").addEventListener("change", rebuild);
byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(rebuild, 120);
});
byId("treemap").addEventListener("click", ({ target }) => {
  const node = target.closest(".box")?.node;
  if (node) (node.children ? show : reveal)(node);
});
byId("explorer").addEventListener("mouseover", ({ target }) => {
  byId("status").textContent = describe(target.closest(".box, .row")?.node ?? current);
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && current.parent) show(current.parent);
});
window.addEventListener("resize", drawTreemap);
rebuild();
