// Decoding the inspect page's numbers. Nodes and modes count from 0 here, and head 0 is the mean over heads.

const { tokens, layers, spans, threshold, lead } = JSON.parse(document.getElementById("data").textContent);
const n = tokens.labels.length;

const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const bufferOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer;

// Not every browser has Float16Array.
function halves(base64) {
  return Float32Array.from(new Uint16Array(bufferOf(base64)), (bits) => {
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
    return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
  });
}

// A causal matrix in blocks of `span` nodes. `at` and `onLead` take nodes, and `block` takes blocks.
function matrixOf(base64, leadShares, span) {
  const [values, shares] = [halves(base64), halves(leadShares)];
  const onLead = (query) => (lead ? shares[Math.floor(query / span)] : 0);
  const block = (row, column) => (column > row ? 0 : values[(row * (row + 1)) / 2 + column]);
  const at = (query, key) => (key > query ? 0 : block(Math.floor(query / span), Math.floor(key / span)));
  return { span, side: Math.ceil(n / span), block, at, onLead };
}

function layerOf(number) {
  const stored = layers[number];
  const [modes, side] = [halves(stored.modes), Math.ceil(n / spans.modes)];
  const floats = (name) => [...new Float32Array(bufferOf(stored[name]))];
  return {
    matrices: stored.attention.map((each, head) => matrixOf(each, stored.leadShares[head], head ? spans.heads : spans.attention)),
    eigenvalues: floats("eigenvalues"),
    energies: floats("energies"),
    shares: floats("shares"),
    positions: halves(stored.positions),
    inMode: (node, mode) => modes[Math.floor(node / spans.modes) * side + Math.floor(mode / spans.modes)],
  };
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
