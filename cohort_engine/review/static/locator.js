// The fundus view: where the B-scan lies, the BMO, the measuring circle, and for a cube a map beneath them.

import { clamp, clearedContext, dot, grey, label, picture, stroke } from "./dom.js";

// A leap between layers stands out in a thickness map long before it is met by scrolling.
export const MAPS = { "En face": null, "RNFL": ["ilm", "rnfl_bottom"], "Retina": ["ilm", "rpe_bottom"], "Choroid": ["rpe_bottom", "choroid_bottom"] };
const RAMP = [[20, 12, 60], [60, 70, 150], [35, 145, 150], [100, 200, 95], [253, 231, 37]];
const COLOURS = Uint32Array.from({ length: 256 }, (_, level) => {
  const place = (level / 256) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(place));
  const [red, green, blue] = from.map((value, channel) => value + (to[channel] - value) * (place % 1));
  return 0xff000000 | (blue << 16) | (green << 8) | red;
});

export class Locator {
  map = "En face";

  constructor(canvas, viewer) {
    Object.assign(this, { canvas, viewer });
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pick(event);
    };
    canvas.onpointermove = (event) => event.buttons && this.pick(event);
  }

  prepare(scan) {
    if (scan === this.scan && this.map === this.drawnMap) return;
    Object.assign(this, { scan, drawnMap: this.map, picture: null, range: null });
    const places = scan.paths.flat();
    this.bounds = [0, 1].map((axis) => [Math.min, Math.max].map((end) => end(...places.map((place) => place[axis]))));
    if (!scan.en_face) return;
    const [upper, lower] = (MAPS[this.map] ?? []).map((name) => scan.surfaces[name]);
    let colourAt = (at) => grey(scan.en_face[at]);
    if (upper && lower) {
      const thickness = lower.map((row, at) => (row - upper[at]) * scan.row_um);
      const sorted = thickness.filter((um) => !Number.isNaN(um)).sort();
      this.range = Math.max(50, 50 * Math.ceil((sorted[Math.floor(0.995 * sorted.length)] ?? 0) / 50));
      colourAt = (at) => (Number.isNaN(thickness[at]) ? grey(60) : COLOURS[clamp(Math.round((255 * thickness[at]) / this.range), 0, 255)]);
    }
    this.picture = picture(scan.shape[2], scan.shape[0], colourAt);
  }

  toScreen([x, y]) {
    const [[left, right], [bottom, top]] = this.bounds;
    const side = this.canvas.clientWidth;
    const perMm = (side * (this.picture ? 1 : 0.8)) / Math.max(right - left, top - bottom);
    return [side / 2 + (x - (left + right) / 2) * perMm, side / 2 - (y - (bottom + top) / 2) * perMm];
  }

  pick(event) {
    if (!this.scan) return;
    const distances = this.scan.paths.map((path) => {
      const [[x0, y0], [x1, y1]] = path.map((place) => this.toScreen(place));
      return Math.abs((x1 - x0) * (event.offsetY - y0) - (y1 - y0) * (event.offsetX - x0)) / Math.hypot(x1 - x0, y1 - y0);
    });
    this.viewer.go(distances.indexOf(Math.min(...distances)));
  }

  draw() {
    const context = clearedContext(this.canvas);
    if (!this.viewer.shown) return;
    const { scan, number } = this.viewer.shown;
    this.prepare(scan);
    const trace = (places, ...style) => stroke(context, places.map((place) => this.toScreen(place)), ...style);
    if (this.picture) this.drawMap(context);
    else for (const path of scan.paths) trace(path, "#4a5563");
    if (this.viewer.hasOverlays) this.drawOverlays(context, trace);
    trace(scan.paths[number], "#fff", 1.2);

    const side = this.canvas.clientWidth;
    const [left, right] = scan.row.eye === "OD" ? "TN" : "NT";
    for (const [letter, x, y] of [["S", side / 2, 11], ["I", side / 2, side - 10], [left, 10, side / 2], [right, side - 10, side / 2]]) {
      label(context, letter, x, y);
    }
    if (this.range) {
      context.drawImage(picture(256, 1, (at) => COLOURS[at]), 18, side - 14, 48, 8);
      label(context, "0", 14, side - 10, "right");
      label(context, `${this.range} µm`, 70, side - 10, "left");
    }
  }

  // Row by row, since a cube's B-scans need not be evenly spaced.
  drawMap(context) {
    const { paths, shape } = this.scan;
    const [left, right] = paths[0].map((place) => this.toScreen(place)[0]);
    const levels = paths.map(([start]) => this.toScreen(start)[1]);
    levels.forEach((level, bscan) => {
      const [top, bottom] = [-1, 1].map((step) => Math.round((level + (levels[bscan + step] ?? level)) / 2));
      if (bottom > top) context.drawImage(this.picture, 0, bscan, shape[2], 1, left, top, right - left, bottom - top);
    });
  }

  drawOverlays(context, trace) {
    const { scan, viewer: { styles, draft } } = this;
    const bmoColour = styles.at(-1).colour;
    if (scan.circle) trace(scan.circle, "#66b8ff");
    if (scan.is_closed) trace([...scan.outline, scan.outline[0]], bmoColour, 1.5);
    else for (const place of scan.outline) dot(context, ...this.toScreen(place), 3, bmoColour);
    for (const { name, colour } of styles) {
      for (const [bscan, ascan] of [...(scan.anchors[name] ?? []), ...(name === draft?.target ? draft.points : [])]) {
        const path = scan.paths[bscan];
        const along = clamp(ascan / (scan.shape[2] - 1), 0, 0.9999) * (path.length - 1);
        const [from, to] = path.slice(Math.floor(along));
        dot(context, ...this.toScreen(from.map((mm, axis) => mm + (to[axis] - mm) * (along % 1))), 2.5, colour, "#fff");
      }
    }
  }
}
