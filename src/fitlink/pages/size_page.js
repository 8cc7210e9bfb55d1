// The page of `fitlink size` and of a link's `--report`.

const MOST_IN_LEGEND = 6;

function drawMemory(memory) {
  const classOf = (line) => (pageData.sections[line.section]?.holds ?? "padding") + (line.kind === "load image" ? " image" : "");
  const show = (line) => () => sizes.showSteps([memory.name, ...(line.section === null ? [] : [line.name])]);
  const pieces = [];
  let offset = 0;
  for (const line of memory.lines) {
    const title = `${line.name}: ${bytes(line.size)}${line.address === null ? "" : ` at ${hex(line.address)}`}`;
    // A section that lies over the one before is followed by their overlap, as a negative size.
    if (line.size < 0) pieces.at(-1).offset += line.size;
    else if (line.kind !== "free") pieces.push({ offset, size: line.size, className: classOf(line), title, action: show(line) });
    offset += line.size;
  }

  const sections = new Map(); // By name, which several may have.
  for (const line of memory.lines.filter((each) => each.section !== null)) {
    sections.set(line.name, { ...line, size: line.size + (sections.get(line.name)?.size ?? 0) });
  }
  const named = new Set(largestFirst([...sections.values()]).slice(0, MOST_IN_LEGEND));
  const entry = (action, className, name, size) =>
    button("", action, element("span", `swatch ${className}`), name, element("span", "soft", ` ${shortBytes(size)}`));
  const legend = [...sections.values()].filter((line) => named.has(line)).map((line) => entry(show(line), classOf(line), line.name, line.size));
  const rest = memory.used - sumOf([...named], (line) => line.size);
  if (rest) legend.push(entry(() => sizes.showSteps([memory.name]), "padding", "all else", rest));

  const gaps = memory.extent - memory.used;
  const note = `${bytes(gaps)} of the free space lie below the last section, so --print-memory-usage counts them as used.`;
  const card = memoryCard(memory, pieces, withArrowKeys(element("div", "legend", legend)), gaps > 0 && element("p", "note", note));
  if (memory.length !== null && memory.extent > memory.length) {
    warn(`${memory.name} overflows by ${bytes(memory.extent - memory.length)}`, card);
  }
  return card;
}

const sizes = new SizeExplorer();

setHeading(`Sizes of ${pageData.name}`, pageData.name, "");
byId("main").append(element("div", "stacked", element("div", "memories", pageData.memories.map(drawMemory)), sizes.explorer.card));
for (const part of pageData.parts) {
  const card = addPart(part);
  byId("shortcuts").append(button("link", () => goTo(card), part.title));
}
sizes.start();
