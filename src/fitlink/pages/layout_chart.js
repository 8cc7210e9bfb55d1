// One memory's buffers, with addresses running down and time to the right.
//
// A view is the part that is shown: offsets from `low` to `high`, and times from `start` to `end`.
// While few buffers are in view, each gets a line of text however small it is. Otherwise heights are
// to scale, and each gets at least a mark.

const LINE_HEIGHT = 18;
const SMALLEST_MARK = 3;
const MOST_ENLARGED_EDGES = 90;
const MOST_ENLARGED_BANKS = 128;
const LEAST_ROOM_TO_SCALE = 160; // The pixels that are left for large things, however many are enlarged.
const MOST_BOXES = 4000;
const BANK_LABEL_WIDTH = 104;
const TIME_AXIS_HEIGHT = 62;
const CURVE_HEIGHT = 28;
const SHORTEST_DRAG = 6;

const ascending = (numbers) => [...new Set(numbers)].sort((one, other) => one - other);

// The function that goes through these points, in straight lines.
function interpolation(inputs, outputs) {
  return (input) => {
    const next = inputs.findIndex((each, i) => i && each >= input);
    const i = next < 0 ? inputs.length - 1 : next;
    const share = clamp((input - inputs[i - 1]) / (inputs[i] - inputs[i - 1]), 0, 1);
    return outputs[i - 1] + share * (outputs[i] - outputs[i - 1]);
  };
}

// The pixel of each edge, such that two are at least a line apart and large spans keep their ratio.
function spreadEdges(edges, room) {
  const spans = edges.slice(1).map((edge, i) => edge - edges[i]);
  let [large, scale] = [spans, 0];
  for (let count = Infinity; large.length && large.length < count; ) {
    count = large.length;
    scale = Math.max(room - LINE_HEIGHT * (spans.length - count), LEAST_ROOM_TO_SCALE) / sumOf(large, Number);
    large = large.filter((span) => span * scale >= LINE_HEIGHT);
  }
  let y = 0;
  const pixels = [0, ...spans.map((span) => (y += Math.max(span * scale, LINE_HEIGHT)))];
  return { pixels, isToScale: large.length === spans.length };
}

function multiplesOf(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

class LayoutChart {
  // `owner` is told of choices and of new views, and has the chosen time.
  constructor(owner, picture) {
    [this.owner, this.picture] = [owner, picture];
    picture.classList.add("chart");
    picture.tabIndex = 0;
    labelled(picture, "Buffers by address and time. Plus and minus zoom, and the arrow keys move.");
    picture.addEventListener("keydown", (event) => this.onKey(event));
  }

  draw(memory, view, buffers) {
    [this.memory, this.view] = [memory, view];
    const { low, high, start, end } = view;
    const inView = buffers.filter(
      (each) => each.offset <= high && each.offset + each.size >= low && each.start < end && each.end > start,
    );
    const room = this.picture.clientHeight - (memory.hasTimes ? TIME_AXIS_HEIGHT : 0) - 2 * LINE_HEIGHT - 4;
    const ticks = this.chooseScale(inView, room);
    const left = 7 * hex(memory.origin, high).length + 14;
    this.width = this.picture.clientWidth - left - (memory.banks.length > 1 ? BANK_LABEL_WIDTH : 12);
    this.xOf = interpolation([start, end], [0, this.width]);

    const drawn = new Set(largestFirst(inView).slice(0, MOST_BOXES));
    if (inView.includes(this.owner.explorer.chosen)) drawn.add(this.owner.explorer.chosen);
    const addresses = ticks.map((offset) => this.label("address", hex(memory.origin, offset), "top", this.yOf(offset)));
    const plot = element("div", "plot", this.drawBanks(), addresses, [...drawn].map((each) => this.drawBox(each)));
    plot.addEventListener("pointerdown", (event) => this.onPress(event, plot));
    const axis = memory.hasTimes && this.drawTimeAxis();
    const { time } = this.owner;
    if (memory.hasTimes && time !== null && start <= time && time < end) {
      plot.append(this.label("cursor", "", "left", this.xOf(time + 0.5)));
    }
    plot.style.height = `${this.yOf(high)}px`;
    const notes = [
      this.isToScale ? "" : "Small spans are drawn taller than to scale.",
      inView.length > drawn.size ? `${digits(inView.length - drawn.size)} smaller buffers are not drawn.` : "",
      "Drag to zoom.",
    ];
    const content = element("div", "", element("p", "note", notes.join(" ")), axis, plot);
    content.style.cssText = `margin-left:${left}px;width:${this.width}px`;
    this.picture.replaceChildren(content);
  }

  // Returns the offsets to label.
  chooseScale(inView, room) {
    const { low, high } = this.view;
    const ends = inView.flatMap((each) => [each.offset, each.offset + each.size]);
    const edges = ascending([low, high, ...ends.filter((offset) => low < offset && offset < high)]);
    const bankEdges = multiplesOf(this.memory.bankSize, low, high);
    const isEnlarged = edges.length <= MOST_ENLARGED_EDGES && bankEdges.length <= MOST_ENLARGED_BANKS + 1;
    const knots = isEnlarged ? ascending([...edges, ...bankEdges]) : [low, high];
    const { pixels, isToScale } = spreadEdges(knots, room);
    [this.yOf, this.offsetAt, this.isToScale] = [interpolation(knots, pixels), interpolation(pixels, knots), isToScale];
    const perLine = ((high - low) * LINE_HEIGHT) / room;
    const powerOfTwo = (least) => 2 ** Math.max(Math.ceil(Math.log2(least)), 0);
    this.banksInBand = isEnlarged ? 1 : powerOfTwo(perLine / this.memory.bankSize);
    if (isEnlarged) return knots;
    const step = bankEdges.length > 2 ? this.banksInBand * this.memory.bankSize : powerOfTwo(2 * perLine);
    return multiplesOf(step, low, high);
  }

  label(className, text, side, pixels) {
    const made = element("div", className, text);
    made.style[side] = `${pixels}px`;
    return made;
  }

  // Where banks are too low for a label each, a band holds several, and its label says which.
  drawBanks() {
    const { banks, bankSize } = this.memory;
    if (banks.length < 2) return [];
    const [count, size] = [this.banksInBand, this.banksInBand * bankSize];
    return multiplesOf(size, this.view.low - size + 1, this.view.high - 1).map((offset) => {
      const first = offset / bankSize;
      const last = Math.min(first + count, banks.length) - 1;
      const [y, bottom] = [this.yOf(offset), this.yOf(offset + size)];
      const text = element("span", "", bankRange([first, last]));
      const band = element("div", (first / count) % 2 ? "band odd" : "band", text);
      return placed(band, { x: 0, y, width: this.width + BANK_LABEL_WIDTH - 6, height: bottom - y });
    });
  }

  drawBox(buffer) {
    const [x, y] = [this.xOf(buffer.start), this.yOf(buffer.offset)];
    const width = Math.max(this.xOf(buffer.end) - x - 1, SMALLEST_MARK);
    const height = Math.max(this.yOf(buffer.offset + buffer.size) - y - 1, SMALLEST_MARK);
    const figures = `${shortBytes(buffer.size)} at ${hex(buffer.address)}`;
    const made = element("div", height < 2 * LINE_HEIGHT ? "box leaf line" : "box leaf wrapped");
    if (height >= LINE_HEIGHT - 3 && width > 24) {
      made.append(...buffer.conflicts.map(conflictBadge), element("span", "", buffer.name));
      if (width > 90) made.append(element("small", "", figures));
    } else {
      made.classList.add("mark");
    }
    [made.subject, made.title] = [buffer, `${buffer.name}: ${figures}`];
    return placed(tinted(made, buffer.hue), { x, y, width, height });
  }

  // The times, under a curve of the bytes that are live.
  drawTimeAxis() {
    const { start, end } = this.view;
    const { load, peak } = this.memory;
    const canvas = Object.assign(element("canvas", ""), { width: this.width, height: CURVE_HEIGHT });
    const pen = canvas.getContext("2d");
    pen.fillStyle = getComputedStyle(this.picture).getPropertyValue("--accent");
    load.slice(0, -1).forEach(([time, size], i) => {
      const [x, next] = [this.xOf(time), this.xOf(load[i + 1][0])];
      if (next > x) pen.fillRect(Math.floor(x), CURVE_HEIGHT, Math.ceil(next - x + 1), (-CURVE_HEIGHT * size) / peak.size);
    });
    const least = ((end - start) * Math.max(70, 9 * digits(end).length)) / this.width;
    const decade = 10 ** Math.max(Math.floor(Math.log10(least)), 0);
    const step = [1, 2, 5, 10].map((factor) => factor * decade).find((each) => each >= least);
    const ticks = multiplesOf(step, start, end).map((time) => this.label("tick", digits(time), "left", this.xOf(time)));
    const scale = element("div", "scale", `live, up to ${roundedBytes(peak.size)}`);
    canvas.addEventListener("click", ({ offsetX }) => this.owner.showTime(Math.floor(this.timeAt(offsetX))));
    return element("div", "time-axis", scale, canvas, element("div", "ticks", element("div", "scale", "time"), ticks));
  }

  timeAt(x) {
    return interpolation([0, this.width], [this.view.start, this.view.end])(x);
  }

  // A click chooses a buffer, and a drag zooms to its rectangle.
  onPress(press, plot) {
    if (press.button) return;
    const frame = element("div", "dragged");
    const rectangleTo = ({ clientX, clientY }) => {
      const { left, top } = plot.getBoundingClientRect();
      const [x, y] = [Math.min(clientX, press.clientX) - left, Math.min(clientY, press.clientY) - top];
      return { x, y, width: Math.abs(clientX - press.clientX), height: Math.abs(clientY - press.clientY) };
    };
    plot.setPointerCapture(press.pointerId);
    plot.onpointermove = (event) => plot.append(placed(frame, rectangleTo(event)));
    plot.onlostpointercapture = () => {
      frame.remove();
      plot.onpointermove = plot.onpointerup = null;
    };
    plot.onpointerup = (event) => {
      const { x, y, width, height } = rectangleTo(event);
      const buffer = press.target.closest(".box")?.subject;
      if (Math.max(width, height) < SHORTEST_DRAG) return buffer && this.owner.choose(buffer);
      const view = { ...this.view };
      if (height >= SHORTEST_DRAG) [view.low, view.high] = [this.offsetAt(y), this.offsetAt(y + height)];
      if (width >= SHORTEST_DRAG) [view.start, view.end] = [this.timeAt(x), this.timeAt(x + width)];
      this.owner.showView(view);
    };
  }

  onKey(event) {
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    const { scrollTop, scrollHeight, clientHeight } = this.picture;
    const canScroll = down < 0 ? scrollTop > 0 : down > 0 && scrollTop + clientHeight < scrollHeight - 1;
    if (event.ctrlKey || event.metaKey || event.altKey || canScroll || (!factor && across === undefined)) return;
    event.preventDefault();
    if (factor) return this.zoom(factor);
    const { low, high, start, end } = this.view;
    const [offset, time] = [down * Math.ceil((high - low) / 4), across * Math.ceil((end - start) / 4)];
    this.owner.showView({ low: low + offset, high: high + offset, start: start + time, end: end + time });
  }

  // About the chosen buffer, if that is in view.
  zoom(factor) {
    const { low, high, start, end } = this.view;
    const chosen = this.boxOf(this.owner.explorer.chosen)?.subject;
    const offset = chosen ? chosen.offset + chosen.size / 2 : (low + high) / 2;
    const time = chosen ? clamp((chosen.start + chosen.end) / 2, start, end) : (start + end) / 2;
    const [height, width] = [(factor * (high - low)) / 2, (factor * (end - start)) / 2];
    this.owner.showView({ low: offset - height, high: offset + height, start: time - width, end: time + width });
  }

  boxOf(buffer) {
    return [...this.picture.querySelectorAll(".box")].find((box) => box.subject === buffer);
  }

  scrollTo(buffer) {
    const y = this.yOf(buffer.offset);
    const { scrollTop, clientHeight } = this.picture;
    if (y < scrollTop || y > scrollTop + clientHeight / 2) this.picture.scrollTop = y - clientHeight / 3;
  }
}
