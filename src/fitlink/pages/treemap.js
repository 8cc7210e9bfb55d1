// A group as nested boxes whose areas are their sizes (Bruls, Huizing and van Wijk, "Squarified Treemaps").

const TITLE_HEIGHT = 17;
const SMALLEST_BOX = 150; // In square pixels. Smaller ones are drawn together as one.
const MOST_SIBLING_BOXES = 300;

const familyHues = new Map();

function* squarify(nodes, { x, y, width, height }) {
  const scale = (width * height) / sumOf(nodes, (node) => node.size);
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

// A group has the colour of its largest item, and an item that of its archive, file or namespace.
function colourOf(node) {
  const item = node.items ? node.items[0] : node;
  if (["padding", "reserved"].includes(item.kind)) return [HUES[0], 0.01];
  const family = fromOf(item).slice(0, item.owner ? 1 : 2).join("::") || item.line.name;
  if (!familyHues.has(family)) familyHues.set(family, HUES[familyHues.size % HUES.length]);
  return [familyHues.get(family), node.within ? 0.04 : 0.085];
}

function drawBox(node, box, className) {
  const made = element("div", `box ${className}${box.width < 10 ? " mark" : ""}`);
  const name = node.symbol && !node.owner ? ownName(node.name) : shortName(node);
  if (box.width > 34 && box.height > 16) made.append(element("span", "", name));
  if (box.width > 50 && box.height > 16) made.append(element("small", "", roundedBytes(node.size)));
  [made.subject, made.title] = [node.within ?? node, `${node.name}: ${bytes(node.size)}`];
  const [width, height] = [Math.max(box.width - 1, 0), Math.max(box.height - 1, 0)];
  return placed(tinted(made, ...colourOf(node)), { ...box, width, height });
}

function* drawChildren(parent, area) {
  const nodes = parent.children.filter((node) => node.size > 0);
  const least = (SMALLEST_BOX * parent.size) / (area.width * area.height);
  const firstSmall = nodes.findIndex((node, i) => i >= MOST_SIBLING_BOXES || (i > 3 && node.size < least));
  if (firstSmall >= 0 && firstSmall < nodes.length - 1) {
    const small = nodes.splice(firstSmall);
    const [size, items] = [sumOf(small, (node) => node.size), small[0].items ?? small];
    nodes.push({ name: `${digits(small.length)} smaller`, size, items, within: parent });
  }
  for (const [node, box] of squarify(nodes, area)) {
    if (node instanceof Group && box.width > 70 && box.height > 3 * TITLE_HEIGHT) {
      const isSection = node.bySection && node.steps.length === 2;
      yield drawBox(node, box, `group line ${node.steps.length === 1 ? "top" : isSection ? "outer" : ""}`);
      const [x, y] = [box.x + 2, box.y + TITLE_HEIGHT];
      yield* drawChildren(node, { x, y, width: box.width - 4, height: box.height - TITLE_HEIGHT - 2 });
    } else {
      yield drawBox(node, box, box.height > 33 ? "leaf tall" : "leaf line");
    }
  }
}

function drawTreemap(group, picture) {
  const area = { x: 0, y: 0, width: picture.clientWidth, height: picture.clientHeight };
  picture.replaceChildren(...drawChildren(group, area));
}
