// Points that are being placed on one surface, or on the BMO, and are not yet saved.

export class Draft {
  // A saved correction replaces all of a B-scan's earlier points, so a B-scan that is edited starts from those.
  edited = new Map();
  earlier = [];

  constructor(target, scan) {
    this.target = target;
    this.saved = scan.anchors[target] ?? [];
    this.isBmo = target === "bmo";
  }

  on(bscan) {
    return this.edited.get(bscan) ?? this.saved.filter((point) => point[0] === bscan);
  }

  get points() {
    return [...this.edited.values()].flat();
  }

  // A surface has one depth in an A-scan, and the BMO has two ends in a B-scan: a new point displaces the nearest.
  place(point, displaced = null) {
    const [bscan, ascan] = point;
    let others = this.on(bscan).filter((other) => other !== displaced && Math.abs(other[1] - ascan) >= 1);
    if (this.isBmo) others = others.sort((a, b) => Math.abs(b[1] - ascan) - Math.abs(a[1] - ascan)).slice(0, 1);
    this.edited.set(bscan, [...others, point]);
  }

  remove(point) {
    this.edited.set(point[0], this.on(point[0]).filter((other) => other !== point));
  }

  remember() {
    this.earlier.push(new Map(this.edited));
  }

  stepBack() {
    this.edited = this.earlier.pop() ?? this.edited;
  }

  // No record can say that a B-scan has no points: that takes an undo.
  get emptied() {
    return [...this.edited].find(([bscan, points]) => !points.length && this.saved.some(([at]) => at === bscan))?.[0];
  }
}
