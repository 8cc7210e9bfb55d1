// What both pages are made of: warnings, a card for each memory, and an explorer, which is a picture
// with a list of the same things and a panel for the chosen one. The pointer alone changes nothing.

const ROWS_AT_ONCE = 200;
const MOST_SEARCHED_AT_ONCE = 20000; // With more things than this, a search waits for a pause in typing.
const TYPING_PAUSE = 150;

function setHeading(title, name, summary) {
  [document.title, byId("name").textContent, byId("summary").textContent] = [title, name, summary];
}

function goTo(card) {
  card.tabIndex = -1;
  card.focus({ preventScroll: true });
  card.scrollIntoView();
}

function warn(text, card) {
  byId("warnings").append(element("li", "", button("", () => goTo(card), withSeparators(text))));
}

// Tab stops once in a group of buttons, and the arrow keys move within it.
function withArrowKeys(group) {
  const buttons = () => [...group.querySelectorAll("button")];
  const stopAt = (chosen) => buttons().forEach((each) => (each.tabIndex = each === chosen ? 0 : -1));
  const reset = () => stopAt(buttons().find((each) => each === document.activeElement) ?? buttons()[0]);
  group.addEventListener("focusin", ({ target }) => target.matches("button") && stopAt(target));
  group.addEventListener("keydown", (event) => {
    const all = buttons();
    const at = all.indexOf(event.target);
    const [before, after] = [at - 1, at + 1];
    const moves = { ArrowUp: before, ArrowLeft: before, ArrowDown: after, ArrowRight: after, Home: 0, End: all.length - 1 };
    if (!(event.key in moves) || event.altKey) return;
    event.preventDefault();
    all[moves[event.key]]?.focus();
  });
  new MutationObserver(reset).observe(group, { childList: true });
  reset();
  return group;
}

// A piece of the bar has an offset, a size, a title and a class. `extent` is where the last one ends.
function memoryCard({ name, origin, length, used, extent }, pieces, ...more) {
  const whole = Math.max(length ?? 0, extent) || 1;
  const share = (amount) => `${(100 * amount) / whole}%`;
  const bar = element("div", "bar");
  const excess = length === null ? 0 : extent - length;
  for (const piece of excess > 0 ? [...pieces, { offset: length, size: excess, className: "excess" }] : pieces) {
    const made = bar.appendChild(element("div", piece.className));
    Object.assign(made.style, { left: `min(${share(piece.offset)}, 100% - 3px)`, width: share(piece.size) });
    [made.title, made.onclick] = [piece.title ?? "", piece.action ?? null];
  }
  const figure =
    length === null
      ? element("b", "", bytes(used))
      : [`${digits(used)} of ${bytes(length)} · `, element("b", excess > 0 ? "over" : "", percent(used, length))];
  const heading = element("div", "heading", element("h2", "", name), element("p", "figure", figure));
  const left = excess > 0 ? element("span", "over", `${bytes(excess)} too many`) : `${bytes(length - used)} free`;
  const ends = length === null ? [] : [hex(origin), left, hex(origin, whole)].map((end) => element("span", "", end));
  return element("section", "card memory", heading, bar, element("div", "ends", ends), ...more);
}

class Explorer {
  // `count` is the number of things that `onSearch` goes through.
  constructor({ id, placeholder, count, onSearch, onResize }) {
    this.search = labelled(element("input", "search"), "Search");
    Object.assign(this.search, { type: "search", placeholder });
    this.controls = element("div", "controls");
    this.picture = element("div", "picture");
    this.list = withArrowKeys(element("div", "list"));
    this.panel = labelled(element("aside", "panel"), "The chosen item");
    this.panel.setAttribute("aria-live", "polite");
    const toolbar = element("div", "toolbar", this.controls, this.search);
    this.card = element("section", "card explorer", toolbar, this.picture, this.list, this.panel);
    this.card.id = id;
    this.chosen = null;

    let typing = null;
    const search = () => {
      clearTimeout(typing);
      typing = null;
      onSearch(this.search.value.trim());
    };
    this.search.addEventListener("input", () => {
      clearTimeout(typing);
      if (count > MOST_SEARCHED_AT_ONCE) typing = setTimeout(search, TYPING_PAUSE);
      else search();
    });
    this.search.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      if (typing) search();
      const first = this.list.querySelector(".row");
      first?.focus();
      if (event.key === "Enter") first?.click();
    });
    window.addEventListener("resize", onResize);
  }

  row(subject, action, ...cells) {
    const made = button("row", action, ...cells);
    made.subject = subject;
    made.ariaCurrent = String(subject === this.chosen);
    return made;
  }

  // `drawRows` makes the rows for some of the things.
  showList(things, drawRows, { above, below }) {
    const rowsFrom = (start) => {
      const left = things.length - start - ROWS_AT_ONCE;
      const showMore = ({ currentTarget }) => {
        const rows = rowsFrom(start + ROWS_AT_ONCE);
        currentTarget.replaceWith(...rows);
        rows[0].focus();
      };
      const more = left > 0 ? [button("link more", showMore, `${digits(left)} more`)] : [];
      return [...drawRows(things.slice(start, start + ROWS_AT_ONCE)), ...more];
    };
    const hadFocus = this.list.contains(document.activeElement);
    this.list.replaceChildren(...(above ? [element("h3", "", above)] : []), ...rowsFrom(0), ...(below ?? []));
    this.list.scrollTop = 0;
    if (hadFocus) this.list.querySelector(".row")?.focus({ preventScroll: true });
  }

  // A fact is a label and what to show, and is left out if there is nothing to show.
  showPanel(subject, title, facts) {
    this.chosen = subject;
    const known = facts.filter(([, value]) => value);
    const entries = known.map(([label, value]) => [element("dt", "", label), element("dd", "", value)]);
    const hadFocus = this.panel.contains(document.activeElement);
    this.panel.replaceChildren(element("h2", "", title), element("dl", "", entries));
    this.panel.scrollTop = 0;
    if (hadFocus) Object.assign(this.panel, { tabIndex: -1 }).focus({ preventScroll: true });
    this.markChosen();
  }

  markChosen() {
    for (const each of this.card.querySelectorAll(".row, .box")) each.ariaCurrent = String(each.subject === this.chosen);
  }
}

// A test of whether every word of a query is in one of some texts, in either case.
function matcher(query) {
  const words = query.split(/\s+/).map((word) => new RegExp(literal(word), "i"));
  return (...texts) => words.every((word) => texts.some((text) => text && word.test(text)));
}

const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const matchCount = (count) => (count ? `${digits(count)} match${count === 1 ? "" : "es"}` : "Nothing matches.");

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  (event.target.closest(".explorer") ?? document).querySelector(".search").focus();
});
