// Moving about in a report's groups, and the panel of one item.
//
// A view is a grouping, a query and the steps to a group. Each step down is an entry in the browser's
// history, so that Back goes up.

const LARGEST_COUNT = 20;
const MOST_LISTED = 30; // Of an item's aliases.

const isNamed = (kind) => kind === "function" || kind === "variable";
const relationOf = (alias) => (alias.offset ? `${bytes(alias.offset)} into` : "alias of");
const sameSteps = (one, other) => one.length === other.length && one.every((step, i) => step === other[i]);

class SizeExplorer {
  constructor() {
    this.explorer = new Explorer({
      id: "sizes",
      placeholder: "Search symbols, files, sections",
      count: allItems.length,
      onSearch: (query) => this.search(query),
      onResize: () => this.drawPicture(),
    });
    this.path = labelled(element("nav", "path"), "Path");
    const groupings = [["section", "By section"], ["file", "By file"]];
    this.groupingMenu = menu("Grouping", groupings, (grouping) => this.go({ ...this.view, grouping, steps: [] }));
    this.groupingMenu.hidden = pageData.owners.length < 2;
    this.explorer.controls.append(this.path, this.groupingMenu);
    this.roots = new Map();

    const { picture } = this.explorer;
    picture.classList.add("treemap");
    picture.ariaHidden = "true"; // The list has the same things.
    picture.addEventListener("click", ({ target }) => {
      const node = target.closest(".box")?.subject;
      if (node) this.open(node);
    });
    window.addEventListener("popstate", ({ state }) => state && this.show(state));
    document.addEventListener("keydown", ({ key, target }) => {
      if (key === "Escape" && !target.closest("input, #buffers")) this.goUp();
    });
  }

  start() {
    const view = history.state ?? { grouping: "section", query: "", steps: [] };
    history.replaceState(view, "");
    this.show(view);
    this.explorer.showPanel(null, "Nothing is chosen", [
      ["To see an item", "Click it, in the picture or the list."],
      ["Keys", "/ searches, the arrows move in the list, Enter opens, and Escape or Back goes up."],
    ]);
  }

  // Moving about

  go(view) {
    const { grouping, query, steps } = this.view;
    const isSameTree = view.grouping === grouping && view.query === query;
    if (isSameTree && sameSteps(view.steps, steps)) return;
    const isBelow = isSameTree && sameSteps(view.steps.slice(0, steps.length), steps);
    const isAbove = isSameTree && sameSteps(steps.slice(0, view.steps.length), view.steps);
    const first = isAbove ? view.steps.length : Math.min(isBelow ? steps.length + 1 : 1, view.steps.length);
    for (let depth = first; depth <= view.steps.length; depth++) {
      history.pushState({ ...view, steps: view.steps.slice(0, depth) }, "");
    }
    this.show(view);
  }

  goUp() {
    const { query, steps } = this.view;
    this.go({ ...this.view, query: steps.length ? query : "", steps: steps.slice(0, -1) });
  }

  // All the typing of one query is one entry in the history.
  search(query) {
    const view = { ...this.view, query, steps: [] };
    if (!this.view.query) return this.go(view);
    history.replaceState(view, "");
    this.show(view);
  }

  showSteps(steps) {
    this.go({ grouping: "section", query: "", steps });
    this.explorer.card.scrollIntoView({ block: "nearest" });
  }

  open(node) {
    if (node instanceof Group) this.go({ ...this.view, steps: node.steps });
    else this.choose(node);
  }

  show(view) {
    const { grouping, query, steps } = view;
    const bySection = grouping === "section";
    if (query && query !== this.view?.query) this.matches = findItems(query);
    if (!this.roots.has(grouping)) this.roots.set(grouping, new Group("All", [], allItems, bySection));
    const matched = query && largestFirst([...new Set(this.matches.map((thing) => thing.item ?? thing))]);
    const root = query ? new Group("Matches", [], matched, bySection) : this.roots.get(grouping);
    [this.view, this.group] = [view, root.follow(steps)];

    this.groupingMenu.value = grouping;
    if (this.explorer.search.value.trim() !== query) this.explorer.search.value = query;
    const hadFocus = this.path.contains(document.activeElement);
    const links = [root.name, ...this.group.steps].map((name, depth) =>
      button("link", () => this.go({ ...view, steps: steps.slice(0, depth) }), name),
    );
    this.path.replaceChildren(...joined(links, " › "), element("span", "soft", ` ${bytes(this.group.size)}`));
    if (hadFocus) links.at(-1).focus();
    this.drawPicture();
    this.drawList();
  }

  drawPicture() {
    drawTreemap(this.group, this.explorer.picture);
    this.explorer.markChosen();
  }

  // The list

  drawList() {
    const { group, explorer } = this;
    const rows = (withPlace) => (nodes) => distinctNames(nodes).map((name, i) => this.drawRow(nodes[i], name, withPlace));
    if (this.view.query) {
      const inside = group.steps.length > 0 && new Set(group.items);
      const found = inside ? this.matches.filter((thing) => inside.has(thing.item ?? thing)) : this.matches;
      return explorer.showList(found, rows(true), { above: matchCount(found.length) });
    }
    const nodes = group.children;
    const hasRoom = nodes.length < LARGEST_COUNT && nodes.some((node) => node instanceof Group);
    const below = hasRoom ? [element("h3", "", "Largest items"), ...rows(true)(group.items.slice(0, LARGEST_COUNT))] : [];
    explorer.showList(nodes, rows(false), { below });
  }

  drawRow(node, name, withPlace) {
    const where = node.item ? `${relationOf(node)} ${shortName(node.item)}` : withPlace && whereIs(node);
    const row = this.explorer.row(
      node,
      () => this.open(node),
      element("span", "name", breakable(name)),
      element("span", "size", shortBytes(node.size)),
      where ? element("span", "where", where) : element("span", "share", meter(node.size, Math.max(node.size, this.group.size)), percent(node.size, this.group.size)),
    );
    row.title = node.name;
    return row;
  }

  // The panel

  link(thing) {
    return button("link", () => this.choose(thing), shortName(thing));
  }

  // `thing` is an item or an alias.
  choose(thing) {
    const item = thing.item ?? thing;
    const { line, position } = item;
    const offset = item.offset + (thing.item ? thing.offset : 0);
    const steps = stepsTo(item, true);
    const places = steps.map((name, i) => button("link", () => this.showSteps(steps.slice(0, i + 1)), name));
    const others = thing.item ? [] : aliasesOf(item);
    const listed = others.slice(0, MOST_LISTED).map((alias) => this.link(alias));
    if (others.length > listed.length) listed.push(`and ${digits(others.length - listed.length)} more`);
    const start = `${position}+${offset - item.offset}`;
    const [frame, isLeast] = pageData.frames[start] ?? [];
    this.explorer.showPanel(thing, breakable(thing.name), [
      ["Not counted by itself", thing.item && [`${relationOf(thing)} `, this.link(item)]],
      ["Size", bytes(thing.size)],
      ["Address", line.address !== null && hex(line.address, offset)],
      ["Runs at", line.kind === "load image" && hex(pageData.sections[line.section].address, offset)],
      ["Kind", item.kind],
      ["In", joined(places, " › ")],
      ["File", item.owner > 0 && pageData.owners[item.owner].path],
      ["Source", pageData.lines[start]],
      ["Stack frame", frame !== undefined && `${isLeast ? "at least " : ""}${bytes(frame)}`],
      ["Symbol", thing.symbol],
      ["Other names", listed.length > 0 && joined(listed, ", ")],
      ["Why it is live", this.whyLive(item)],
    ]);
  }

  // Garbage collection keeps whole input sections, so the chain is one of those.
  whyLive(item) {
    const { liveness } = pageData;
    if (typeof liveness === "string") return isNamed(item.kind) && liveness;
    let section = liveness.sections[item.position];
    if (!section) return null;
    const { names, symbols, kinds, owners } = pageData.items;
    if (!this.symbolCounts) {
      this.symbolCounts = new Uint32Array(liveness.keepers.length);
      liveness.sections.forEach((each, position) => (this.symbolCounts[each] += isNamed(pageData.kinds[kinds[position]])));
    }
    const others = this.symbolCounts[section] - isNamed(item.kind);
    const steps = others ? [`its input section, shared with ${counted(others, "other symbol")}, is`] : [];
    for (; liveness.keepers[section]; section = liveness.keepers[section]) {
      const user = liveness.users[section];
      const link = () => button("link", () => this.choose(itemAt(user)), shortName({ name: names[user], symbol: symbols[user] }));
      const file = () => element("span", "soft", ` in ${pageData.owners[owners[user]].steps.at(-1)}`);
      const keeper = liveness.keepers[section];
      const isShared = this.symbolCounts[keeper] > 1 && liveness.keepers[keeper] > 0;
      steps.push(["kept by ", ...(typeof user === "string" ? [user] : [link(), file()]), isShared && ", whose section is"]);
    }
    return element("ol", "", [...steps, liveness.users[section]].map((step) => element("li", "", step)));
  }
}
