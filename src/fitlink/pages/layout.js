// A placement: its memories and banks, its conflicts, and an explorer of its buffers.

const MOST_BAR_PIECES = 500;
const MOST_SINGLE_BANKS = 8; // With more, empty banks that follow one another share a cell.
const MOST_NEIGHBOURS = 4; // A zoom to a buffer shows this many times its size on either side.

const bankRange = ([first, last]) => (first === last ? `bank ${first}` : `banks ${first}–${last}`);
const conflictBadge = ({ number }) => tinted(element("b", "badge", String(number)), HUES[number % HUES.length]);
const isLiveAt = (buffer, time) => buffer.start <= time && time < buffer.end;

function readMemory(given) {
  const memory = { ...given, hasTimes: given.load.length > 0, bankSize: (given.length ?? given.extent) / given.banks.length || 1 };
  const [start, end] = memory.hasTimes ? [given.load[0][0], given.load.at(-1)[0]] : [0, 1];
  memory.whole = { low: 0, high: (given.length ?? given.extent) || 1, start, end };
  memory.peak = { time: start, size: 0 };
  for (const [time, size] of given.load) if (size > memory.peak.size) memory.peak = { time, size };
  memory.buffers = given.buffers.map(([name, address, size, banks, live], i) => {
    const offset = Number(BigInt(address) - BigInt(given.origin));
    const [first, last] = live ?? [start, end];
    const hue = HUES[i % HUES.length];
    return { name, address, offset, size, banks, live, start: first, end: last, hue, memory, conflicts: [] };
  });
  return memory;
}

class Layout {
  constructor(data) {
    this.memories = data.memories.map(readMemory);
    this.buffers = this.memories.flatMap((memory) => memory.buffers);
    const named = new Map(this.buffers.map((buffer) => [buffer.name, buffer]));
    this.conflicts = data.conflicts.map((names, i) => {
      const conflict = { number: i + 1, pair: names.map((name) => named.get(name)) };
      for (const buffer of conflict.pair) buffer.conflicts.push(conflict);
      return conflict;
    });

    this.explorer = new Explorer({
      id: "buffers",
      placeholder: "Search buffers",
      count: this.buffers.length,
      onSearch: () => this.drawList(),
      onResize: () => this.drawChart(),
    });
    this.chart = new LayoutChart(this, this.explorer.picture);
    const choices = this.memories.map((memory, i) => [i, memory.name]);
    this.memoryMenu = menu("Memory", choices, (i) => this.showMemory(this.memories[i]));
    this.memoryMenu.hidden = choices.length < 2;
    this.timeField = Object.assign(element("input", "time"), { type: "number", placeholder: "any" });
    this.timeField.addEventListener("input", () => this.showTime(this.timeField.value ? Number(this.timeField.value) : null));
    this.peakButton = button("tool", () => this.showTime(this.memory.peak.time));
    this.timeControls = element("span", "controls", element("label", "", "Live at time ", this.timeField), this.peakButton);
    this.explorer.controls.append(
      this.memoryMenu,
      labelled(button("tool", () => this.chart.zoom(0.5), "+"), "Zoom in"),
      labelled(button("tool", () => this.chart.zoom(2), "−"), "Zoom out"),
      button("tool", () => this.showView(this.memory.whole), "Show all"),
      this.timeControls,
    );
  }

  // The explorer must be in the page by now, since the chart is drawn to its size.
  open() {
    const first = this.memories.find((memory) => memory.banks.length > 1 && memory.buffers.length);
    this.showMemory(first ?? this.buffers[0]?.memory ?? this.memories[0]);
  }

  // Cards

  memoryCard(memory) {
    const pieces = largestFirst([...memory.buffers]).slice(0, MOST_BAR_PIECES).map((buffer) => ({
      ...buffer,
      className: "code",
      title: `${buffer.name}: ${bytes(buffer.size)} at ${hex(buffer.address)}`,
      action: () => this.reveal(buffer),
    }));
    return memoryCard(memory, pieces, this.bankGrid(memory));
  }

  bankGrid(memory) {
    if (memory.banks.length < 2) return null;
    const runs = [];
    memory.banks.forEach((used, bank) => {
      const joinsRun = memory.banks.length > MOST_SINGLE_BANKS && !used && memory.banks[bank - 1] === 0;
      runs.push([joinsRun ? runs.pop()[0] : bank, bank]);
    });
    const cells = runs.map((run) => {
      const [used, size] = [memory.banks[run[0]], (run[1] - run[0] + 1) * memory.bankSize];
      const figure = element("span", "soft", `${digits(used)} of ${shortBytes(size)}`);
      return button("bank", () => this.showBanks(memory, run), element("span", "", bankRange(run)), figure, meter(used, size));
    });
    return withArrowKeys(element("div", "banks", cells));
  }

  conflictCard() {
    if (!this.conflicts.length) return null;
    const lines = this.conflicts.map((conflict) => this.describeConflict(conflict));
    const card = element("section", "card part conflicts", element("h2", "", "Bank conflicts"), element("ul", "", lines));
    warn(`${counted(lines.length, "bank conflict")}: buffers that should be apart share a bank`, card);
    return card;
  }

  describeConflict(conflict) {
    const [one, other] = conflict.pair;
    const shared = [Math.max(one.banks[0], other.banks[0]), Math.min(one.banks[1], other.banks[1])];
    const names = conflict.pair.map((buffer) => button("link", () => this.reveal(buffer), buffer.name));
    return element("li", "", conflictBadge(conflict), joined(names, " and "), ` share ${bankRange(shared)} of ${one.memory.name}`);
  }

  // Moving about

  setMemory(memory) {
    [this.memory, this.view, this.time] = [memory, memory.whole, null];
    this.memoryMenu.value = this.memories.indexOf(memory);
    this.timeControls.hidden = !memory.hasTimes;
    Object.assign(this.timeField, { value: "", min: memory.whole.start, max: memory.whole.end - 1 });
    this.peakButton.textContent = `Peak: time ${digits(memory.peak.time)}`;
  }

  showMemory(memory) {
    this.setMemory(memory);
    const { peak } = memory;
    const liveThen = memory.buffers.filter((buffer) => isLiveAt(buffer, peak.time)).length;
    this.explorer.showPanel(memory, memory.name, [
      ["Holds", counted(memory.buffers.length, "buffer")],
      ["Used", bytes(memory.used)],
      ["Peak", memory.hasTimes && `${bytes(peak.size)} are live at time ${digits(peak.time)}, in ${counted(liveThen, "buffer")}`],
      ["Last byte used", memory.extent > 0 && hex(memory.origin, memory.extent - 1)],
    ]);
    this.drawChart();
    if (memory.buffers.length) this.chart.scrollTo(memory.buffers[0]);
    this.drawList();
  }

  // A run of several banks is empty.
  showBanks(memory, [first, last]) {
    this.showMemory(memory);
    const [low, high] = [first * memory.bankSize, (last + 1) * memory.bankSize];
    const held = memory.buffers.filter(({ banks }) => banks && banks[0] <= last && first <= banks[1]);
    const names = held.slice(0, ROWS_AT_ONCE).map((buffer) => button("link", () => this.reveal(buffer), buffer.name));
    this.explorer.showPanel(null, `${memory.name}, ${bankRange([first, last])}`, [
      ["Used", `${digits(memory.banks[first])} of ${bytes(high - low)}`],
      ["Addresses", `${hex(memory.origin, low)} to ${hex(memory.origin, high - 1)}`],
      [`Holds ${counted(held.length, "buffer")}`, held.length > 0 && joined(names, ", ")],
    ]);
    this.showView({ ...memory.whole, low, high });
    this.explorer.card.scrollIntoView({ block: "nearest" });
  }

  showTime(time) {
    this.time = time;
    if (document.activeElement !== this.timeField) this.timeField.value = time;
    this.drawChart();
    this.drawList();
  }

  // A view that reaches past the memory or its times is moved back, and keeps its size if it can.
  showView(view) {
    const within = (from, to, least, most) => {
      const span = clamp(Math.ceil(to) - Math.floor(from), 1, most - least);
      const first = clamp(Math.floor(from), least, most - span);
      return [first, first + span];
    };
    const { whole } = this.memory;
    const [low, high] = within(view.low, view.high, whole.low, whole.high);
    const [start, end] = within(view.start, view.end, whole.start, whole.end);
    this.view = { low, high, start, end };
    this.drawChart();
  }

  choose(buffer) {
    const { size, address, banks, live, memory, conflicts } = buffer;
    this.explorer.showPanel(buffer, buffer.name, [
      ["Size", bytes(size)],
      ["Address", size ? `${hex(address)} to ${hex(address, size - 1)}` : hex(address)],
      ["In", memory.name + (banks && memory.banks.length > 1 ? `, ${bankRange(banks)}` : "")],
      ["Live", live ? `from time ${digits(live[0])} until just before ${digits(live[1])}` : "always"],
      ["Conflicts", conflicts.length > 0 && element("ul", "", conflicts.map((each) => this.describeConflict(each)))],
    ]);
  }

  // Choose a buffer, and zoom to it unless its name can be read where it is.
  reveal(buffer) {
    if (buffer.memory !== this.memory) {
      this.setMemory(buffer.memory);
      this.drawChart();
      if (!this.explorer.search.value.trim()) this.drawList();
    }
    this.choose(buffer);
    if (this.chart.boxOf(buffer)?.matches(".mark") ?? true) {
      const { offset, size, start, end } = buffer;
      const [margin, life] = [MOST_NEIGHBOURS * size || 1, end - start];
      this.showView({ low: offset - margin, high: offset + size + margin, start: start - life, end: end + life });
    }
    this.chart.scrollTo(buffer);
    if (!this.explorer.card.contains(document.activeElement)) this.explorer.card.scrollIntoView({ block: "nearest" });
  }

  drawChart() {
    this.chart.draw(this.memory, this.view, this.memory.buffers);
    this.explorer.markChosen();
  }

  // A search looks in every memory and at every time.
  drawList() {
    const query = this.explorer.search.value.trim();
    let shown = this.memory.buffers;
    let above = `${counted(shown.length, "buffer")}, by address`;
    if (query) {
      const matches = matcher(query);
      shown = this.buffers.filter((buffer) => matches(buffer.name));
      shown.sort((one, other) => (other.name === query) - (one.name === query));
      above = matchCount(shown.length);
    } else if (this.time !== null) {
      shown = largestFirst(shown.filter((buffer) => isLiveAt(buffer, this.time)));
      const size = sumOf(shown, (buffer) => buffer.size);
      above = `Live at time ${digits(this.time)}: ${counted(shown.length, "buffer")}, ${bytes(size)}`;
    }
    this.explorer.showList(shown, (some) => some.map((buffer) => this.drawRow(buffer)), { above });
  }

  drawRow(buffer) {
    const { memory, banks, live } = buffer;
    const where = [
      hex(buffer.address),
      this.memories.length > 1 && memory.name,
      banks && memory.banks.length > 1 && bankRange(banks),
      live && `time ${digits(live[0])} to ${digits(live[1])}`,
    ];
    return this.explorer.row(
      buffer,
      () => this.reveal(buffer),
      element("span", "name", buffer.name),
      element("span", "size", shortBytes(buffer.size)),
      element("span", "where", buffer.conflicts.map(conflictBadge), where.filter(Boolean).join(" · ")),
    );
  }
}
