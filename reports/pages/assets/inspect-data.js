// Decoding the inspect page's numbers. Nodes and modes count from 0 here, and head 0 is the mean over heads.

const { tokens, layers, spans, threshold, lead } = JSON.parse(document.getElementById("data").textContent);
const n = tokens.labels.length;

const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
function bufferOf(base64) {
  const characters = atob(base64);
  return new Uint8Array(characters.length).map((_, index) => characters.charCodeAt(index)).buffer;
}

// Not every browser has Float16Array, so this lists the value of each 16 bits.
const HALVES = new Float32Array(2 ** 16).map((_, bits) => {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
});
const halves = (base64) => new Float32Array(new Uint16Array(bufferOf(base64))).map((bits) => HALVES[bits]);

// A causal matrix in blocks of `span` nodes. `at` and `onLead` take nodes, and `block` takes blocks.
function matrixOf(base64, leadShares, span) {
  const [values, shares] = [halves(base64), halves(leadShares)];
  const onLead = (query) => (lead ? shares[Math.floor(query / span)] : 0);
  const block = (row, column) => (column > row ? 0 : values[(row * (row + 1)) / 2 + column]);
  const at = (query, key) => (key > query ? 0 : block(Math.floor(query / span), Math.floor(key / span)));
  return { span, side: Math.ceil(n / span), block, at, onLead };
}

// In the explorer, the page holds no arrays, and asks the server for those of one layer or one head.
const isLive = Object.values(layers).includes(null);
async function fetched(part, place) {
  const settings = new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(location.search)), ...place });
  const response = await fetch(`inspect-${part}?${settings}`, { headers: { "X-Explorer": "open page" } }).catch(() => {
    throw new Error("The explorer has stopped, or cannot be reached.");
  });
  if (response.ok) return response.json();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  throw new Error((page.querySelector("main .error") ?? page.body).textContent);
}

async function layerOf(number) {
  const stored = layers[number] ?? (await fetched("layer", { layer: number }));
  const [modes, side] = [halves(stored.modes), Math.ceil(n / spans.modes)];
  const floats = (name) => [...new Float32Array(bufferOf(stored[name]))];
  return {
    number,
    matrices: stored.attention.map((each, head) => matrixOf(each, stored.leadShares[head], head ? spans.heads : spans.attention)),
    eigenvalues: floats("eigenvalues"),
    energies: floats("energies"),
    shares: floats("shares"),
    positions: halves(stored.positions),
    inMode: (node, mode) => modes[Math.floor(node / spans.modes) * side + Math.floor(mode / spans.modes)],
  };
}

// Replace a head's coarse matrix by the whole one, where the server can give it.
async function sharpen(layer, head) {
  if (!isLive || layer.matrices[head].span === 1) return;
  const { attention, leadShares } = await fetched("head", { layer: layer.number, head });
  layer.matrices[head] = matrixOf(attention, leadShares, 1);
}

// Return the edges between the graph's dots, each of which is `spans.graph` nodes. An edge weighs half the attention.
function edgesOf(matrix) {
  const [span, edges] = [spans.graph, []];
  for (let source = 0; source * span < n; source++) {
    const queries = range(Math.min(span, n - source * span)).map((offset) => source * span + offset);
    const weights = range(source).map((target) => {
      let total = 0;
      for (const query of queries) for (let key = target * span; key < (target + 1) * span; key++) total += matrix.at(query, key);
      return total / (queries.length * span) / 2;
    });
    const strongest = weights.indexOf(largest(weights));
    weights.forEach((weight, target) => (weight > threshold || target === strongest) && edges.push({ source, target, weight }));
  }
  return edges;
}
