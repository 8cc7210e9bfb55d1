// A report's items, their groups, and searching them. The groups are memories, then sections, then
// archives and objects or else C++ scopes. A group is divided only when it is first looked into.

// An item of a copied section is there twice: where it runs, and in the load image.
function itemsOf(memory, line) {
  if (line.section === null) {
    return [{ name: line.name, size: line.size, kind: line.kind, memory, line, offset: 0, from: [] }];
  }
  const { names, symbols, sizes, kinds, owners } = pageData.items;
  const { first, end } = pageData.sections[line.section];
  const found = [];
  for (let position = first, offset = 0; position < end; offset += sizes[position++]) {
    const [name, symbol, size, owner] = [names[position], symbols[position], sizes[position], owners[position]];
    found.push({ name, symbol, size, kind: pageData.kinds[kinds[position]], memory, line, offset, owner, position, from: null });
  }
  return found;
}

// Largest first, and so are those of every group.
const allItems = largestFirst(
  pageData.memories.flatMap((memory) => memory.lines.filter((line) => line.kind !== "free").flatMap((line) => itemsOf(memory, line))),
);

function itemAt(position) {
  const copies = allItems.filter((item) => item.position === position);
  return copies.find((item) => item.line.kind === "section") ?? copies[0];
}

const ownerSteps = (item) => pageData.owners[item.owner].steps;
const fromOf = (item) => (item.from ??= item.owner ? ownerSteps(item) : item.kind === "padding" ? [item.name] : scopesOf(item.name));

// The name of an item's group at some depth, if its groups go that deep.
function stepOf(item, depth, bySection) {
  if (!depth) return item.memory.name;
  const hasSection = bySection && item.line.section !== null;
  return hasSection && depth === 1 ? item.line.name : fromOf(item)[depth - 1 - hasSection];
}

function stepsTo(item, bySection) {
  const steps = [];
  for (let step; (step = stepOf(item, steps.length, bySection)) !== undefined; ) steps.push(step);
  return steps;
}

function whereIs(item) {
  const known = (item.line.places ??= new Map());
  if (!known.has(item.owner)) {
    const section = item.line.section === null ? [] : [item.line.name];
    known.set(item.owner, [item.memory.name, ...section, ...(item.owner ? ownerSteps(item) : [])].join(" › "));
  }
  return known.get(item.owner);
}

class Group {
  #children = null;

  constructor(name, steps, items, bySection) {
    Object.assign(this, { name, steps, items, bySection, size: sumOf(items, (item) => item.size) });
  }

  get children() {
    if (this.#children) return this.#children;
    const [loose, grouped] = [[], new Map()];
    for (const item of this.items) {
      const step = stepOf(item, this.steps.length, this.bySection);
      if (step === undefined) loose.push(item);
      else if (grouped.has(step)) grouped.get(step).push(item);
      else grouped.set(step, [item]);
    }
    const groups = [...grouped].map(([step, items]) => new Group(step, [...this.steps, step], items, this.bySection));
    return (this.#children = largestFirst([...groups, ...loose]));
  }

  // The group that these steps lead to, or the last one on the way that there is.
  follow([step, ...rest]) {
    const next = step !== undefined && this.children.find((child) => child.items && child.name === step);
    return next ? next.follow(rest) : this;
  }
}

// The other symbols in an item's bytes.
function aliasesOf(item) {
  const rows = pageData.aliases[item.position] ?? [];
  return (item.aliases ??= rows.map(([name, symbol, offset, size]) => ({ name, symbol, offset, size, item })));
}

// The items and aliases that match: first those of exactly that name, then those that have the words
// in their own name, then in their whole name, and last those that have them in their place.
function findItems(query) {
  const matches = matcher(query);
  const mayBeMangled = query.startsWith("_");
  const mayBeExact = new RegExp(`(^|[: ])${literal(query)}($|[(<[])`, "i");
  const inOwnName = new RegExp(`^[^(]*${literal(query)}\\w*($|[(<[])`, "i");
  const ranks = [[], [], [], [], []];
  const consider = (thing, item) => {
    const { name, symbol } = thing;
    if (name === query || symbol === query) ranks[0].push(thing);
    else if (!matches(name, mayBeMangled && symbol)) matches(name, whereIs(item)) && ranks[4].push(thing);
    else if (mayBeExact.test(name) && isCalled(name, query)) ranks[1].push(thing);
    else ranks[inOwnName.test(withoutAnonymous(name)) ? 2 : 3].push(thing);
  };
  for (const item of allItems) {
    consider(item, item);
    if (item.position in pageData.aliases) for (const alias of aliasesOf(item)) consider(alias, item);
  }
  return ranks.flat();
}

function isCalled(name, query) {
  const [own, whole, wanted] = [ownName(name), `::${outline(name)}`, query].map((text) => text.toLowerCase());
  return own === wanted || whole.endsWith(`::${wanted}`);
}
