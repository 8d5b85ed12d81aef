// Elements are built from nodes, never from markup, so users' text stays text.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

export function badge(row) {
  const isInForce = row.qc === { accepted: "pass", rejected: "fail" }[row.review_verdict];
  const word = (isInForce && row.review_verdict) || row.qc || row.status;
  const isOutdated = word === "accepted" && row.review_outdated;
  return make("span", { className: `badge ${isOutdated ? "outdated" : word}` }, isOutdated ? "accepted, outdated" : word);
}

// A context whose units are CSS pixels, at the screen's own resolution.
export function clearedContext(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return context;
}

export function label(context, text, x, y, align = "center") {
  Object.assign(context, { font: "600 12px system-ui, sans-serif", textAlign: align, textBaseline: "middle" });
  Object.assign(context, { lineWidth: 3, lineJoin: "round", strokeStyle: "#000", fillStyle: "#fff" });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

export function stroke(context, points, colour, width = 1) {
  context.beginPath();
  let isDown = false;
  for (const [x, y] of points) {
    if (!Number.isNaN(y)) context[isDown ? "lineTo" : "moveTo"](x, y);
    isDown = !Number.isNaN(y);
  }
  // A dark edge keeps the line visible on the brightest layers.
  Object.assign(context, { strokeStyle: "#0006", lineWidth: width + 1.5, lineJoin: "round" }).stroke();
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
}

export function dot(context, x, y, radius, fill, edge = "#000") {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: fill, strokeStyle: edge, lineWidth: 1.5 }).fill();
  context.stroke();
}

// `colourAt` gives a pixel as 0xAABBGGRR.
export function picture(width, height, colourAt) {
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let at = 0; at < pixels.length; at++) pixels[at] = colourAt(at);
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
export const grey = (level) => 0xff000000 | (0x010101 * level);
