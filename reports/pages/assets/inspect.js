// The inspect page's controls: one choice of layer, head and token or mode is shown in every part of the page.

const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const PANELS = { map: drawMap, graph: drawGraph, spectrum: drawSpectrum, bars: drawBars };

let layer;
let [kept, pointed] = [{}, {}]; // What was clicked, and what is under the pointer.
const finders = {};
const isEmpty = ({ node, mode }) => node === undefined && mode === undefined;

const tokenElements = tokens.labels.map((label, node) => {
  const element = make("span", { className: "token", textContent: label, node });
  element.classList.toggle("part", tokens.parts.includes(node));
  element.classList.toggle("response", tokens.response.includes(node));
  byId("tokens").append(element, ...(tokens.breaks.includes(node) ? [make("br")] : []));
  return element;
});

// Half precision holds three digits, down to about 0.0001.
const weightText = (weight) => (weight < 1e-4 ? "under 0.0001" : weight.toPrecision(3));
const percent = (share) => (share < 0.005 ? "<1%" : share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`);
const paperName = (head) => `L${byId("layer").value - 1}H${head - 1}`; // Papers count from 0.
const named = (node) => [make("code", { textContent: tokens.labels[node] }), ` (${node + 1})`];

// Describe the five heaviest nodes, or the five heaviest blocks of `span` nodes.
function heaviest(weights, span) {
  const starts = range(weights.length).filter((node) => node % span === 0 && weights[node] > 0);
  const described = (node) => (span === 1 ? named(node) : [`nodes ${node + 1}–${Math.min(node + span, weights.length)}`]);
  const top = starts.sort((a, b) => weights[b] - weights[a]).slice(0, 5);
  return top.flatMap((node, place) => [place ? ", " : "", ...described(node), ` ${weightText(weights[node])}${span === 1 ? "" : " on average"}`]);
}

function describe({ matrix, node, key, mode }, weights) {
  if (mode !== undefined) {
    const numbers = `eigenvalue ${layer.eigenvalues[mode].toPrecision(3)}, share of the energy ${layer.energies[mode].toPrecision(3)}`;
    return [`Mode ${mode + 1}: ${numbers}. It lies most on `, ...heaviest(weights, spans.modes), "."];
  }
  if (node === undefined) return ["Point at a token, a cell, a dot or a bar."];
  const surprise = tokens.surprise[node] == null ? "" : `surprise ${tokens.surprise[node].toPrecision(3)} nats, `;
  const part = tokens.parts.includes(node) ? ", part of a character" : "";
  const start = [...named(node), `${part}: ${surprise}high-frequency share ${layer.shares[node].toPrecision(3)}. `];
  const [it, its] = matrix.span > 1 ? ["its block", "its block's"] : ["it", "its"];
  const onLead = make("strong", { className: "on-lead", textContent: `The ${lead} takes ${percent(matrix.onLead(node))} of ${its} attention.` });
  const rest = matrix === layer.matrices[0] ? "the rest of each head" : "the rest"; // Heads are rescaled before they are averaged.
  const opening = (words) => (lead ? [onLead, ` With ${rest} rescaled to 1, ${words}`] : [words[0].toUpperCase() + words.slice(1)]);
  if (key === undefined) return [...start, ...opening(`${it} attends most to `), ...heaviest(weights, matrix.span), "."];
  return [...start, ...opening("its attention to "), ...named(key), ` is ${weightText(weights[key])}${matrix.span > 1 ? ", as the mean of a block" : ""}.`];
}

// Give each head's share on the lead: that of the chosen token, or else the mean over the tokens.
function showLeadShares(node) {
  const inBlocks = layer.matrices.some((matrix) => matrix.span > 1) ? ", or for its block" : "";
  byId("whose").textContent = node === undefined ? "as the mean over all tokens" : `for token ${node + 1}${inBlocks}`;
  layer.matrices.forEach((matrix, head) => {
    matrix.meanOnLead ??= sum(range(n).map(matrix.onLead)) / n;
    const text = `${lead} ${percent(node === undefined ? matrix.meanOnLead : matrix.onLead(node))}`;
    byId("heads").children[head].querySelector(".on-lead").textContent = text;
    if (head === Number(byId("head").value)) byId("lead").textContent = text;
  });
}

function show() {
  const chosen = isEmpty(pointed) ? kept : pointed;
  const { node, mode } = chosen;
  const matrix = layer.matrices[byId("head").value];
  let weights = [];
  if (node !== undefined) weights = range(node + 1).map((key) => matrix.at(node, key));
  if (mode !== undefined) weights = range(n).map((index) => layer.inMode(index, mode));
  const shown = { ...chosen, layer, matrix, lit: strengths(weights) };
  // The tokens are lit on one scale with the lead, so they stay pale where the lead takes nearly everything.
  const onLead = node === undefined ? 0 : matrix.onLead(node);
  const [leadLit, ...tokensLit] = strengths([onLead, ...weights.map((weight) => weight * (1 - onLead))]);
  if (lead) {
    byId("lead").style.backgroundColor = orange(leadLit);
    showLeadShares(node);
  }
  tokenElements.forEach((element, index) => {
    element.weight = weights[index] ?? 0; // The browser tests read it.
    element.style.backgroundColor = orange(tokensLit[index] ?? 0);
    element.classList.toggle("chosen", index === node);
  });
  byId("readout").replaceChildren(...describe(shown, weights));
  for (const [id, draw] of Object.entries(PANELS)) finders[id] = draw(byId(id), shown);
}

function showHead() {
  const head = Number(byId("head").value);
  const { span } = layer.matrices[head];
  const advice = Object.keys(layers).length > 1 ? " With fewer --layers, the blocks are smaller." : "";
  byId("blocks").textContent = span > 1 ? `Here and in the map, attention is averaged in blocks of ${span} × ${span} nodes.${advice}` : "";
  [...byId("heads").children].forEach((button, index) => button.setAttribute("aria-pressed", index === head));
  show();
}

function showLayer() {
  layer = layerOf(byId("layer").value);
  byId("hfer").textContent = sum(layer.shares).toPrecision(3);
  byId("heads").replaceChildren();
  layer.matrices.forEach((matrix, head) => {
    const button = byId("heads").appendChild(make("button"));
    const name = head ? `${head} (${paperName(head)})` : "mean";
    byId("head").options[head].text = name;
    button.append(make("canvas"), head ? `head ${name}` : name, make("span", { className: "on-lead" }));
    const { pen, width, height } = prepare(button.firstChild);
    drawMatrix(pen, matrix, width - height, height, width - height);
    button.onclick = () => {
      byId("head").value = head;
      showHead();
    };
  });
  showHead();
}

function keep(choice) {
  [kept, pointed] = [choice, {}];
  show();
}

function scrollToToken(node) {
  const [box, token] = [byId("tokens"), tokenElements[node]];
  const offset = token?.offsetTop - box.scrollTop;
  if (offset < 0 || offset > box.clientHeight - token?.offsetHeight) box.scrollTop = token.offsetTop - box.clientHeight / 2;
}

function listen(element, find, axis = "node") {
  const point = (choice) => {
    if (["node", "key", "mode"].every((name) => choice[name] === pointed[name])) return;
    pointed = choice;
    show();
    if (element !== byId("tokens")) scrollToToken(choice.node);
  };
  element.tabIndex = 0;
  element.addEventListener("pointermove", (event) => event.pointerType !== "touch" && point(find(event)));
  element.addEventListener("pointerleave", () => point({}));
  element.addEventListener("click", (event) => {
    keep(find(event));
    scrollToToken(kept.node);
  });
  element.addEventListener("keydown", (event) => {
    const from = kept[axis] ?? -1;
    const target = { ArrowRight: from + 1, ArrowLeft: from - 1, Home: 0, End: n - 1 }[event.key];
    if (event.key === "Escape") keep({});
    if (target === undefined) return;
    event.preventDefault();
    keep({ [axis]: Math.min(Math.max(target, 0), n - 1) });
    scrollToToken(kept.node);
  });
}

listen(byId("tokens"), (event) => ({ node: event.target.node }));
for (const id of Object.keys(PANELS)) listen(byId(id), (event) => finders[id](event.offsetX, event.offsetY), id === "spectrum" ? "mode" : "node");
byId("layer").onchange = showLayer;
byId("head").onchange = showHead;
addEventListener("resize", show);
byId("faintest").textContent = FAINTEST;
document.querySelector(".shades").style.background = `linear-gradient(to right, ${VIRIDIS.map((colour) => `rgb(${colour})`)})`;
showLayer();
document.body.dataset.ready = "true";
