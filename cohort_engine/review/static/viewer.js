// The B-scan with its overlays: zooming, panning and placing points. The centre of the first pixel is (0, 0).

import { getBscan } from "./api.js";
import { clamp, clearedContext, dot, grey, label, picture, stroke } from "./dom.js";

const PREFETCHED = 6;
const MOST_STRETCH = 3;
const MOST_ZOOM = 16;
const GRAB_PX = 9;

export class Viewer {
  scan = null;
  draft = null;
  wanted = 0;
  shown = null; // The scan, number and pixels on the screen. Overlays follow these, so they never run ahead.
  zoom = 1;
  centre = [0.5, 0.5];
  gamma = 1;
  hasOverlays = true;
  isTrueToScale = false;

  constructor(canvas, styles, onChange, onError) {
    Object.assign(this, { canvas, styles, onChange, onError });
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.onpointerdown = (event) => this.onPress(event);
    canvas.oncontextmenu = (event) => event.preventDefault();
  }

  async open(scan) {
    const isSameImage = scan.image === this.scan?.image;
    const number = isSameImage ? this.wanted : scan.first_bscan;
    if (!isSameImage) {
      await getBscan(scan, number);
      Object.assign(this, { zoom: 1, centre: [0.5, 0.5] });
    }
    this.scan = scan;
    await this.go(number);
  }

  async go(number) {
    const { scan } = this;
    if (!scan) return;
    const direction = number < this.wanted ? -1 : 1;
    number = this.wanted = clamp(number, 0, scan.shape[0] - 1);
    const pixels = await getBscan(scan, number).catch(this.onError);
    if (!pixels || scan !== this.scan || number !== this.wanted) return;
    this.shown = { scan, number, pixels };
    this.develop();
    for (let step = -2; step <= PREFETCHED; step++) {
      const ahead = number + direction * step;
      if (ahead >= 0 && ahead < scan.shape[0]) getBscan(scan, ahead);
    }
  }

  develop() {
    if (!this.shown) return;
    const { scan: { shape, greys: [low, high] }, pixels } = this.shown;
    const levelOf = (value) => Math.round(255 * clamp((value - low) / Math.max(high - low, 1), 0, 1) ** this.gamma);
    const colours = Uint32Array.from({ length: 256 }, (_, value) => grey(levelOf(value)));
    this.picture = picture(shape[2], shape[1], (at) => colours[pixels[at]]);
    this.draw();
  }

  // Screen pixels for each A-scan and row, and the place of the image's top left corner.
  get frame() {
    const { scan, number } = this.shown;
    const [width, height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    const [wideUm, deepUm] = [scan.shape[2] * scan.ascan_um[number], scan.shape[1] * scan.row_um];
    const stretch = this.isTrueToScale ? 1 : clamp(height / deepUm / (width / wideUm), 1, MOST_STRETCH);
    const perUm = this.zoom * Math.min(width / wideUm, height / deepUm / stretch);
    const [wide, deep] = [wideUm * perUm, deepUm * perUm * stretch];
    const corner = (room, size, centre) => (size <= room ? (room - size) / 2 : clamp(room / 2 - centre * size, room - size, 0));
    const [left, top] = [corner(width, wide, this.centre[0]), corner(height, deep, this.centre[1])];
    return { width, height, left, top, wide, deep, across: wide / scan.shape[2], down: deep / scan.shape[1], perUm, stretch };
  }

  toScreen(ascan, row, { left, top, across, down } = this.frame) {
    return [left + (ascan + 0.5) * across, top + (row + 0.5) * down];
  }

  pointAt(event) {
    const { left, top, across, down } = this.frame;
    const [, rows, ascans] = this.shown.scan.shape;
    const round = (value, count) => Math.round(10 * clamp(value - 0.5, 0, count - 1)) / 10;
    return [this.shown.number, round((event.offsetX - left) / across, ascans), round((event.offsetY - top) / down, rows)];
  }

  // Puts the place on the screen `from` at `to`, once `change` has been made.
  carry(from, to, change = () => {}) {
    const before = this.frame;
    change();
    const { width, height, wide, deep } = this.frame;
    this.centre = [
      (from[0] - before.left) / before.wide + (width / 2 - to[0]) / wide,
      (from[1] - before.top) / before.deep + (height / 2 - to[1]) / deep,
    ];
    this.draw();
  }

  zoomBy(factor, about = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    if (this.shown) this.carry(about, about, () => (this.zoom = clamp(this.zoom * factor, 1, MOST_ZOOM)));
  }

  onWheel(event) {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) {
      return this.zoomBy(Math.exp(-clamp(event.deltaY, -25, 25) / 100), [event.offsetX, event.offsetY]);
    }
    // A touchpad sends many small steps, and a wheel one large one for each notch.
    this.scrolled = (this.scrolled ?? 0) + (event.deltaMode ? Math.sign(event.deltaY) : clamp(event.deltaY / 40, -1, 1));
    const steps = Math.trunc(this.scrolled);
    this.scrolled -= steps;
    if (steps) this.go(this.wanted + steps);
  }

  // A click places a point. A drag moves the point under it, or else the image.
  onPress(press) {
    if (!this.shown) return;
    const { canvas, draft } = this;
    const placeOf = (event) => [event.offsetX, event.offsetY];
    const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    let held = draft?.on(this.shown.number).find(([, ...at]) => distance(this.toScreen(...at), placeOf(press)) < GRAB_PX);
    if (held) draft.remember();
    if (press.button === 2) {
      if (held) draft.remove(held);
      return this.draw();
    }
    let [last, hasMoved] = [placeOf(press), false];
    canvas.setPointerCapture(press.pointerId);
    canvas.onpointermove = (event) => {
      hasMoved ||= distance(placeOf(event), last) > 3;
      if (!hasMoved) return;
      if (held) {
        const moved = [held[0], ...this.pointAt(event).slice(1)];
        draft.place(moved, held);
        held = moved;
        this.draw();
      } else this.carry(last, placeOf(event));
      last = placeOf(event);
    };
    canvas.onlostpointercapture = () => (canvas.onpointermove = canvas.onpointerup = null);
    canvas.onpointerup = () => {
      const { left, top, wide, deep } = this.frame;
      const isInside = last[0] >= left && last[0] <= left + wide && last[1] >= top && last[1] <= top + deep;
      if (!draft || hasMoved || !isInside || press.button) return;
      if (!held) draft.remember();
      draft.place(this.pointAt(press), held);
      this.draw();
    };
  }

  draw() {
    const context = clearedContext(this.canvas);
    if (!this.shown) return;
    const { frame } = this;
    context.imageSmoothingQuality = "medium";
    context.drawImage(this.picture, frame.left, frame.top, frame.wide, frame.deep);
    if (this.hasOverlays) this.drawOverlays(context, frame);
    for (const [, ...at] of this.draft?.on(this.shown.number) ?? []) {
      dot(context, ...this.toScreen(...at, frame), 4.5, this.styles.find(({ name }) => name === this.draft.target).colour, "#fff");
    }
    this.drawBearings(context, frame);
    this.onChange();
  }

  drawOverlays(context, frame) {
    const { scan, number } = this.shown;
    const ascans = scan.shape[2];
    for (const { name, colour } of this.styles) {
      // What is being corrected must not hide the edge that the reviewer is aiming at.
      context.globalAlpha = this.draft ? (this.draft.target === name ? 0.75 : 0.35) : 1;
      const rows = scan.surfaces[name]?.subarray(number * ascans, (number + 1) * ascans) ?? [];
      stroke(context, Array.from(rows, (row, ascan) => this.toScreen(ascan, row, frame)), colour, 1.2);
      for (const at of (name === "bmo" && scan.bmo[number]) || []) dot(context, ...this.toScreen(...at, frame), 4.5, colour);
      for (const [bscan, ...at] of name === this.draft?.target ? [] : scan.anchors[name] ?? []) {
        if (bscan === number) dot(context, ...this.toScreen(...at, frame), 3, colour, "#fff");
      }
    }
    context.globalAlpha = 1;
  }

  drawBearings(context, { width, height, left, wide, perUm, stretch }) {
    const sides = this.shown.scan.sides[this.shown.number];
    sides.forEach((side, place) => {
      const share = place / (sides.length - 1);
      const [x, isEnd] = [left + share * wide, share % 1 === 0];
      if (isEnd && sides.length === 2) label(context, side, clamp(x, 0, width) + (share ? -8 : 8), 14, share ? "right" : "left");
      else label(context, side, x + (isEnd ? 10 - 20 * share : 0), 14);
    });
    const um = [500, 200, 100, 50, 20].find((length) => length * perUm * stretch < 90) ?? 10;
    const [x, y] = [12, height - 12];
    stroke(context, [[x, y - um * perUm * stretch], [x, y], [x + um * perUm, y]], "#fff", 2);
    label(context, `${um} µm`, x + 6, y - 12, "left");
  }
}
