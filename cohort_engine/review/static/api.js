// Addresses are relative, so each carries the page's token.

const BSCANS_KEPT = 200;
const bscans = new Map();

async function request(place, query = {}, options = {}) {
  const response = await fetch(`api/${place}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("The server has stopped. Start `cohort-engine review` again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}

export const getQueue = async () => (await request("queue")).json();
export const getTables = async () => (await request("tables")).json();
export const correct = async (order) => (await request("correct", {}, { method: "POST", body: JSON.stringify(order) })).json();

export async function getScan(id) {
  const scan = await (await request("scan", { id })).json();
  for (const [name, text] of Object.entries(scan.surfaces)) scan.surfaces[name] = new Float32Array(unpack(text).buffer);
  scan.en_face &&= unpack(scan.en_face);
  return scan;
}

export function getBscan(scan, number) {
  const key = `${scan.image} ${number}`;
  const pixels = bscans.get(key) ?? request("bscan", { id: scan.row.scan_id, image: scan.image, number })
    .then(async (response) => new Uint8Array(await response.arrayBuffer()));
  pixels.catch(() => bscans.delete(key));
  bscans.delete(key);
  bscans.set(key, pixels);
  if (bscans.size > BSCANS_KEPT) bscans.delete(bscans.keys().next().value);
  return pixels;
}
