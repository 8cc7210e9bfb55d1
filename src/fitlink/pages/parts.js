// A report's further parts. Most are a table, and the stack and a placement have views of their own.

const MOST_PART_ROWS = 2000;
const LONGEST_UNBROKEN = 32;
const MOST_OPEN_ENTRIES = 3;
const FIGURE = /^([+-]?)(\d+)(\+?)$/; // A change, or a least amount.

function gauge(used, limit) {
  return element("span", used > limit ? "share over" : "share", meter(used, limit), percent(used, limit));
}

// A cell is text, a number of bytes, a count of other things, or a bar.
function drawTable({ columns, rows }) {
  const isFigure = (cell) => typeof cell === "string" && FIGURE.test(cell) && !/^\d+$/.test(cell);
  const isNumber = (cell) => typeof cell === "number" || cell.count !== undefined || isFigure(cell);
  const classes = columns.map((_, i) => {
    if (rows.every((row) => isNumber(row[i]))) return "number";
    return rows.some((row) => row[i].length > LONGEST_UNBROKEN) ? "long" : "";
  });
  const content = (cell, i, row) => {
    if (typeof cell === "number") return shortBytes(cell);
    if (typeof cell === "object") return "count" in cell ? digits(cell.count) : gauge(cell.used, cell.limit);
    if (classes[i] !== "number") return cell;
    const [, sign, number, plus] = cell.match(FIGURE);
    const isCount = sign && row[i + 1]?.count !== undefined; // A change comes before what changed.
    return `${sign}${digits(BigInt(number))}${plus}${isCount ? "" : " B"}`;
  };
  const headings = element("tr", "", columns.map((name, i) => element("th", classes[i], name)));
  const lines = rows.slice(0, MOST_PART_ROWS).map((row) =>
    element("tr", "", row.map((cell, i) => element("td", classes[i], content(cell, i, row)))),
  );
  const left = rows.length - lines.length;
  return [element("table", "", headings, lines), left > 0 && `${digits(left)} more are in the JSON.`];
}

function remarks(className, label, texts) {
  const items = texts.map((text) => element("li", "", element("b", "tag", label), withSeparators(text)));
  return items.length > 0 && element("ul", `remarks ${className}`, items);
}

function drawStack({ total, room, entries, assumptions }) {
  const bound = (size, limit) => [
    element("span", "", size === null ? "no bound" : `at most ${bytes(size)}`, limit !== null && `, with room for ${bytes(limit)}`),
    size !== null && limit !== null && gauge(size, limit),
  ];
  const drawEntry = (entry, i) => {
    let depth = 0;
    const rows = entry.chain.map(([name, size, times]) => [
      size * times,
      (depth += size * times),
      times > 1 ? `${name} (${digits(times)} times ${bytes(size)})` : name,
    ]);
    const made = element(
      "details",
      "entry",
      element("summary", "", element("b", "", entry.name), element("span", "soft", entry.kind), bound(entry.bytes, entry.room)),
      rows.length > 0 && drawTable({ columns: ["Adds", "So far", "Deepest chain"], rows }),
      remarks("obstacles", "No bound", entry.obstacles),
      remarks("", "Note", entry.notes),
      remarks("assumptions", "Assumed", entry.assumptions),
    );
    made.open = i < MOST_OPEN_ENTRIES;
    return made;
  };
  const whole = element("p", "total", element("b", "", "The main stack"), bound(total, room));
  return [whole, remarks("assumptions", "Assumed", assumptions), entries.map(drawEntry)];
}

// Returns the part's card, which is in the page by then.
function addPart(part) {
  const { key, title, summary, rows, drawing } = part;
  const card = element("section", "card part", element("h2", "", title));
  byId("main").append(card);
  for (const text of part.warnings) warn(text, card);
  for (const row of rows.filter((cells) => cells.some((cell) => cell.used > cell.limit))) {
    warn(`${title}: ${row[0]} is over its limit`, card);
  }
  const fill = (...children) => card.append(element("div", "", ...children));
  if (drawing && key === "stack") {
    fill(drawStack(drawing));
    return card;
  }
  fill(element("p", "soft", withSeparators(summary)), rows.length > 0 && drawTable(part));
  if (key === "placement") {
    const layout = new Layout(drawing);
    const banked = layout.memories.filter((memory) => memory.banks.length > 1);
    fill(banked.map((memory) => [element("h3", "", memory.name), layout.bankGrid(memory)]));
    card.after(...[layout.conflictCard(), layout.explorer.card].filter(Boolean));
    layout.open();
  }
  return card;
}
