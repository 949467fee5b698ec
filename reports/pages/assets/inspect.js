// The inspect page's controls: one choice of layer, head and token or mode is shown in every part of the page.

const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const PANELS = { map: drawMap, graph: drawGraph, spectrum: drawSpectrum, bars: drawBars };

let layer, head; // What is drawn. The menus run ahead of it while it is being fetched.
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
const paperName = (head) => `L${layer.number - 1}H${head - 1}`; // Papers count from 0.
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
  layer.matrices.forEach((matrix, index) => {
    matrix.meanOnLead ??= sum(range(n).map(matrix.onLead)) / n;
    const text = `${lead} ${percent(node === undefined ? matrix.meanOnLead : matrix.onLead(node))}`;
    byId("heads").children[index].querySelector(".on-lead").textContent = text;
    if (index === head) byId("lead").textContent = text;
  });
}

function show() {
  const chosen = isEmpty(pointed) ? kept : pointed;
  const { node, mode } = chosen;
  const matrix = layer.matrices[head];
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
  // The readout never shrinks, since that would move the tokens under the pointer to and fro.
  byId("readout").style.minHeight = `${byId("readout").offsetHeight}px`;
  for (const [id, draw] of Object.entries(PANELS)) finders[id] = draw(byId(id), shown);
}

function showHeadButtons() {
  byId("heads").replaceChildren();
  layer.matrices.forEach((matrix, index) => {
    const button = byId("heads").appendChild(make("button"));
    const name = index ? `${index} (${paperName(index)})` : "mean";
    byId("head").options[index].text = name;
    button.append(make("canvas"), index ? `head ${name}` : name, make("span", { className: "on-lead" }));
    const { pen, width, height } = prepare(button.firstChild);
    drawMatrix(pen, matrix, width - height, height, width - height);
    button.onclick = () => {
      byId("head").value = index;
      showChoice(true);
    };
  });
}

// Show the layer and head of the menus. If they cannot be fetched, the menus go back to what is drawn.
async function showChoice(isStep) {
  const [number, wanted] = [byId("layer").value, Number(byId("head").value)];
  const isStale = () => number !== byId("layer").value || wanted !== Number(byId("head").value);
  delete document.body.dataset.ready;
  try {
    const next = layer?.number === number ? layer : await layerOf(number);
    await sharpen(next, wanted);
    if (isStale()) return;
    const isNew = next !== layer;
    [layer, head] = [next, wanted];
    if (isNew) showHeadButtons();
  } catch (error) {
    if (isStale()) return;
    if (layer) [byId("layer").value, byId("head").value] = [layer.number, head];
    Object.assign(byId("trouble"), { textContent: error.message, hidden: false });
    document.body.dataset.ready = "true";
    return;
  }
  byId("trouble").hidden = true;
  byId("hfer").textContent = sum(layer.shares).toPrecision(3);
  const { span } = layer.matrices[head];
  const advice = Object.keys(layers).length > 1 ? " With fewer --layers, the blocks are smaller, and `attnlake explore` needs none." : "";
  byId("blocks").textContent = span > 1 ? `Here and in the map, attention is averaged in blocks of ${span} × ${span} nodes.${advice}` : "";
  [...byId("heads").children].forEach((button, index) => button.setAttribute("aria-pressed", index === head));
  show();
  announce(isStep);
  document.body.dataset.ready = "true";
}

// Tell the explorer what is shown, so that its URL can keep that.
function announce(isStep) {
  const detail = { layer: layer.number, head, node: kept.node === undefined ? undefined : kept.node + 1, isStep };
  if (isLive) window.frameElement?.dispatchEvent(new CustomEvent("inspected", { bubbles: true, detail }));
}

function keep(choice) {
  [kept, pointed] = [choice, {}];
  show();
  announce(false);
}

// Return the choice after an arrow key, Home or End, or nothing for another key. The map has rows and columns.
function moved(name, axis) {
  const within = (value, last) => Math.min(Math.max(value, 0), last);
  const along = (from, last) => ({ ArrowRight: from + 1, ArrowLeft: from - 1, Home: 0, End: last })[name];
  if (axis !== "cell") {
    const target = along(kept[axis] ?? -1, n - 1);
    return target === undefined ? undefined : { [axis]: within(target, n - 1) };
  }
  const [down, across] = [{ ArrowDown: 1, ArrowUp: -1 }[name], along(kept.key ?? 0, n - 1)];
  if (down === undefined && across === undefined) return undefined;
  const node = kept.node === undefined ? 0 : within(kept.node + (down ?? 0), n - 1);
  return { node, key: within(across ?? kept.key ?? 0, node) };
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
    const choice = moved(event.key, axis);
    if (event.key === "Escape") keep({});
    if (!choice) return;
    event.preventDefault();
    keep(choice);
    scrollToToken(kept.node);
  });
}

async function start() {
  const asked = new URLSearchParams(isLive ? location.search : "");
  if (byId("head").options[asked.get("head")]) byId("head").value = asked.get("head");
  if (tokenElements[asked.get("node") - 1]) kept = { node: asked.get("node") - 1 };
  byId("faintest").textContent = FAINTEST;
  document.querySelector(".shades").style.background = `linear-gradient(to right, ${VIRIDIS.map((colour) => `rgb(${colour})`)})`;
  byId("layer").onchange = byId("head").onchange = () => showChoice(true);
  await showChoice(false);
  if (!layer) return;
  scrollToToken(kept.node);
  listen(byId("tokens"), (event) => ({ node: event.target.node }));
  const axes = { map: "cell", spectrum: "mode" };
  for (const id of Object.keys(PANELS)) listen(byId(id), (event) => finders[id](event.offsetX, event.offsetY), axes[id]);
  addEventListener("resize", show);
  // The canvases hold the theme's colours, and a printed page is always light.
  for (const media of ["(prefers-color-scheme: dark)", "print"]) matchMedia(media).addEventListener("change", show);
}

start();
