// The inspect page's panels. Each draws on its canvas, and returns a function from a point to the node, key or mode there.

const [MUTED, ORANGE] = ["#9aa5b1", "#e8710a"];
const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`); // A colour of the light or dark theme.
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const FAINTEST = Number(`1e-${Math.ceil(Math.log10(n)) + 1}`);
const LINE = 12; // The room that a label takes, in pixels.

function viridis(level) {
  const place = Math.min(Math.max(level, 0), 0.9999) * (VIRIDIS.length - 1);
  const [low, high] = VIRIDIS.slice(Math.floor(place));
  return low.map((value, index) => Math.round(value + (high[index] - value) * (place % 1)));
}
const SHADES = range(256).map((level) => [...viridis(level / 255), 255]);

const orange = (strength) => `rgb(240 120 20 / ${strength})`;
const clipped = (label) => ([...label].length > 10 ? `${[...label].slice(0, 9).join("")}…` : label);
const indexAt = (share) => (share >= 0 && share < 1 ? Math.floor(share * n) : undefined);

// Clear a canvas, and make it as sharp as the screen.
function prepare(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "11px system-ui, Helvetica, Arial, sans-serif", textBaseline: "middle" });
  return { pen, width, height };
}

function write(pen, text, x, y, textAlign, fillStyle = themed("ink")) {
  Object.assign(pen, { textAlign, fillStyle }).fillText(text, x, y);
}

function line(pen, points, strokeStyle, lineWidth = 1) {
  Object.assign(pen, { strokeStyle, lineWidth }).beginPath();
  for (const point of points) pen.lineTo(...point);
  pen.stroke();
}

// Return a picture of a matrix, with a pixel for each block.
function pictureOf({ side, block }) {
  const image = new ImageData(side, side);
  for (let row = 0; row < side; row++) {
    for (let column = 0; column <= row; column++) {
      const level = 1 - Math.log(Math.max(block(row, column), FAINTEST)) / Math.log(FAINTEST);
      image.data.set(SHADES[Math.round(255 * Math.min(level, 1))], 4 * (row * side + column));
    }
  }
  const canvas = Object.assign(document.createElement("canvas"), { width: side, height: side });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// Draw a square of the given size, with a strip `strip` wide on its left, where a bar shows each row's share on the lead.
function drawMatrix(pen, matrix, corner, size, strip) {
  matrix.picture ??= pictureOf(matrix);
  Object.assign(pen, { imageSmoothingEnabled: matrix.side > size * devicePixelRatio, imageSmoothingQuality: "high" });
  const part = n / matrix.span; // The last block may hold fewer nodes.
  pen.drawImage(matrix.picture, 0, 0, part, part, corner, 0, size, size);
  if (!strip) return;
  const [left, full] = [corner - strip, strip - 2];
  Object.assign(pen, { fillStyle: themed("panel") }).fillRect(left, 0, full, size);
  Object.assign(pen, { fillStyle: themed("alert") }).beginPath();
  for (const node of range(n)) pen.rect(left, (node * size) / n, full * matrix.onLead(node), size / n);
  pen.fill();
}

function drawMap(canvas, { matrix, node, key }) {
  const { pen, width } = prepare(canvas);
  const strip = lead ? 30 : 0;
  const margin = 72 + strip;
  const [size, cell] = [width - margin, (width - margin) / n];
  drawMatrix(pen, matrix, margin, size, strip);
  if (lead) write(pen, lead, margin - strip / 2 - 1, size + 10, "center", themed("alert"));
  // As many tokens as fit, and always the chosen one. An odd step meets both numbers and separators.
  const label = (chosen, draw) => {
    const regular = range(n).filter((index) => index % (Math.ceil(LINE / cell) | 1) === 0);
    const clear = regular.filter((index) => chosen === undefined || Math.abs(index - chosen) * cell >= LINE);
    for (const index of chosen === undefined ? clear : [...clear, chosen]) {
      draw(clipped(tokens.labels[index]), Math.max(5, Math.min(size - 5, (index + 0.5) * cell)), index === chosen ? ORANGE : undefined);
    }
  };
  label(node, (text, y, colour) => write(pen, text, margin - strip - 4, y, "right", colour));
  pen.save();
  pen.rotate(-Math.PI / 2);
  label(key ?? node, (text, x, colour) => write(pen, text, -size - 4, margin + x, "right", colour));
  pen.restore();
  Object.assign(pen, { strokeStyle: "#ff8c1a", lineWidth: 1.5 });
  if (node !== undefined) pen.strokeRect(margin - strip, node * cell - 1, strip + (node + 1) * cell, cell + 2);
  if (key !== undefined) pen.strokeRect(margin + key * cell - 1, key * cell, cell + 2, size - key * cell);
  return (x, y) => {
    const [row, column] = [indexAt(y / size), indexAt((x - margin) / size)];
    return { node: row, key: column <= row ? column : undefined };
  };
}

function drawGraph(canvas, { layer, matrix, node, lit }) {
  const { pen, width } = prepare(canvas);
  const [span, count] = [spans.graph, layer.positions.length / 2];
  const [middle, radius] = [width / 2, width / 2 - 16];
  const dots = range(count).map((dot) => [middle + radius * layer.positions[2 * dot], middle - radius * layer.positions[2 * dot + 1]]);
  const chosen = Math.floor(node / span);
  matrix.edges ??= edgesOf(matrix);
  const drawEdge = ({ source, target, weight }, colour) => line(pen, [dots[source], dots[target]], colour, Math.min(3, 0.2 + 4 * Math.sqrt(weight * span)));
  for (const edge of matrix.edges) drawEdge(edge, `rgb(120 133 146 / ${Math.min(0.4, 0.1 + 80 / matrix.edges.length)})`);
  for (const edge of matrix.edges) if (edge.source === chosen) drawEdge(edge, ORANGE);
  const size = Math.max(3, Math.min(6, 40 / Math.sqrt(count)));
  const disc = (dot, extra, fillStyle) => {
    Object.assign(pen, { fillStyle }).beginPath();
    pen.arc(...dots[dot], size + extra, 0, 2 * Math.PI);
    pen.fill();
  };
  for (const dot of range(count)) disc(dot, 5, orange(largest(lit.slice(dot * span, (dot + 1) * span))));
  for (const dot of range(count)) disc(dot, 0.6, MUTED); // On a dark page, the violet dots need this edge.
  for (const dot of range(count)) disc(dot, 0, `rgb(${viridis(dot / (count - 1))})`);
  if (node !== undefined) {
    disc(chosen, 3, themed("ink"));
    disc(chosen, 0, themed("paper"));
  }
  for (const index of n <= 40 ? range(n) : node === undefined ? [] : [node]) {
    const [x, y] = dots[Math.floor(index / span)];
    write(pen, clipped(tokens.labels[index]), x + (x > middle ? -11 : 11), y, x > middle ? "right" : "left");
  }
  return (x, y) => {
    const distances = dots.map((dot) => Math.hypot(dot[0] - x, dot[1] - y));
    const nearest = Math.min(...distances);
    return { node: nearest < 20 ? distances.indexOf(nearest) * span : undefined };
  };
}

// Return round ends for an axis. A logarithmic one spans eight decades at most.
function boundsOf(values, isLog) {
  const most = largest(values) || 1;
  const power = Math.ceil(Math.log10(most));
  if (!isLog) return [0, Math.ceil(most / 10 ** (power - 2)) * 10 ** (power - 2)];
  const least = Math.min(most, ...values.filter((value) => value > 0));
  return [10 ** Math.max(Math.ceil(Math.log10(least)) - 1, power - 8), 10 ** power];
}

// Draw rows of bars over the nodes or the modes, one under another.
function drawRows(canvas, rows, { across, chosen, marks, shadedFrom = n }) {
  const { pen, width, height } = prepare(canvas);
  const [left, pitch] = [46, (height - 18) / rows.length];
  const cell = (width - left) / n;
  rows.forEach(({ title, values, isLog }, place) => {
    const [top, bottom] = [place * pitch + 22, (place + 1) * pitch - 4];
    const [floor, ceiling] = boundsOf(values, isLog);
    const share = (value) => Math.max(0, isLog ? Math.log(value / floor) / Math.log(ceiling / floor) : value / ceiling);
    const bar = (index, tall, fillStyle, thinnest = 0.5) => {
      const gap = cell > 4 ? 1 : 0;
      Object.assign(pen, { fillStyle }).fillRect(left + index * cell, bottom, Math.max(thinnest, cell - gap), -tall * (bottom - top));
    };
    Object.assign(pen, { fillStyle: themed("panel") }).fillRect(left + shadedFrom * cell, top, (n - shadedFrom) * cell, bottom - top);
    marks.forEach((strength, index) => bar(index, 1, orange(0.5 * strength), 1));
    const blue = themed("link");
    values.forEach((value, index) => value && bar(index, share(value), blue));
    if (values[chosen]) bar(chosen, share(values[chosen]), themed("ink"), 2);
    if (chosen !== undefined) write(pen, "▼", left + (chosen + 0.5) * cell, top - 3, "center");
    line(pen, [[left, top], [left, bottom], [width, bottom]], MUTED);
    write(pen, title + (isLog ? ", log scale" : ""), left, top - 14, "left");
    if (!values.length) return;
    for (const [value, y] of [[ceiling, top], [floor, bottom]]) write(pen, isLog && value < 1 ? value.toExponential(0) : +value.toPrecision(3), left - 4, y, "right");
  });
  write(pen, 1, left, height - 10, "left");
  write(pen, across, (left + width) / 2, height - 10, "center");
  write(pen, n, width, height - 10, "right");
  return (x) => ({ [across]: indexAt((x - left) / (width - left)) });
}

function drawSpectrum(canvas, { layer, node, mode }) {
  const spread = node === undefined ? [] : range(n).map((index) => layer.inMode(node, index));
  const rows = [{ title: "Eigenvalue", values: layer.eigenvalues }, { title: "Share of the energy", values: layer.energies, isLog: true }];
  return drawRows(canvas, rows, { across: "mode", chosen: mode, marks: strengths(spread), shadedFrom: n / 2 });
}

function drawBars(canvas, { layer, node, lit }) {
  const rows = [{ title: "Surprise (nats)", values: tokens.surprise }, { title: "High-frequency share", values: layer.shares, isLog: true }];
  return drawRows(canvas, rows, { across: "node", chosen: node, marks: lit });
}

// Scale weights so that the largest is 1. The square root lets weaker ones show.
function strengths(weights) {
  const most = largest(weights) || 1;
  return weights.map((weight) => Math.sqrt(weight / most));
}
