// Contour lines, by marching squares.

const CONTOUR_LEVELS = 12;

/** Closed loops of [x, y] around the ground below each level, highest first. `box` is [[left, right], [low, high]]. */
function contours(costAt, box, cells, valley) {
  const between = ([low, high], share) => low + (high - low) * share;
  const height = (x, y) => {
    const cost = costAt(x, y);
    return Number.isNaN(cost) ? Number.MAX_VALUE : clamp(cost, -Number.MAX_VALUE, Number.MAX_VALUE);
  };
  // Levels that enclose shares of the map growing as squares are evenly spaced rings on a bowl.
  const probes = range(900)
    .map((i) => height(between(box[0], (i + 0.5) / 900), between(box[1], (i * 0.6180339887) % 1)))
    .filter((cost) => cost < Number.MAX_VALUE)
    .sort((a, b) => a - b);
  const shares = range(CONTOUR_LEVELS).map((i) => ((CONTOUR_LEVELS - i) / (CONTOUR_LEVELS + 1)) ** 2);
  const levels = new Set(probes.length ? shares.map((share) => probes[Math.floor(share * probes.length)]) : []);

  // The grid reaches past the box, so that the loops close out of sight.
  const outwards = (i) => (i - 2) / (cells - 4);
  let place = (i, j) => [between(box[0], outwards(i)), between(box[1], outwards(j))];
  if (valley) {
    // A grid that runs along a narrow valley, and is finest on its floor, misses none of it.
    const floor = (x) => valley.y + valley.tilt * (x - valley.x);
    const reach = 1.3 * Math.max(...box[0].flatMap((x) => box[1].map((y) => Math.abs(y - floor(x)))));
    place = (i, j) => {
      const x = between(box[0], outwards(i));
      return [x, floor(x) + reach * ((2 * j) / cells - 1) ** 3];
    };
  }
  const nodes = range((cells + 1) ** 2).map((index) => {
    const [i, j] = [index % (cells + 1), Math.floor(index / (cells + 1))];
    const [x, y] = place(i, j);
    return { x, y, cost: i % cells && j % cells ? height(x, y) : Number.MAX_VALUE };
  });
  return [...levels].map((level) => loopsBelow(level, nodes, cells + 1));
}

function loopsBelow(level, nodes, side) {
  const isBelow = nodes.map((node) => node.cost < level);
  // An edge that the line crosses is named by its lower node and its higher one. Each leads to the next.
  const next = new Map();
  for (let corner = 0; corner < nodes.length - side; corner++) {
    const sum = isBelow[corner] + isBelow[corner + 1] + isBelow[corner + side] + isBelow[corner + side + 1];
    if (corner % side === side - 1 || sum % 4 === 0) continue;
    const around = [corner, corner + 1, corner + side + 1, corner + side];
    const at = (turn) => around[turn % 4];
    for (let turn = 0; turn < 4; turn++) {
      if (!isBelow[at(turn)] || isBelow[at(turn + 1)]) continue;
      let back = turn + 1;
      while (!isBelow[at(back + 1)]) back++;
      next.set(at(turn) * nodes.length + at(turn + 1), at(back + 1) * nodes.length + at(back));
    }
  }
  const loops = [];
  for (const first of next.keys()) {
    const loop = [];
    for (let edge = first; next.has(edge);) {
      const [low, high] = [nodes[Math.floor(edge / nodes.length)], nodes[edge % nodes.length]];
      const share = (level - low.cost) / (high.cost - low.cost) || 0;
      loop.push([low.x + share * (high.x - low.x), low.y + share * (high.y - low.y)]);
      const following = next.get(edge);
      next.delete(edge);
      edge = following;
    }
    loops.push(loop);
  }
  return loops;
}
