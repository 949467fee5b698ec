// Drawing each chart of a page to fit the window, and keeping its menus consistent.

const NARROWEST_PANEL = 110; // In pixels.

// Vega-Lite has no reflow, so a chart gets as many columns of panels as fit when it is drawn.
// `excess` is how far the chart stood out at the first try, as it does when its labels are long.
function fit(spec, width, excess) {
  const panels = spec.concat ?? [spec.spec ?? spec];
  const small = panels.every((panel) => panel.width <= 230);
  const margin = spec.usermeta?.bare ? 14 : small ? 40 : 62;
  for (const panel of panels) {
    const usual = Math.min(panel.width, small ? Math.floor(width / 2) - margin - 16 : width - margin - 14);
    const narrowed = Math.max(usual - excess, Math.min(usual, NARROWEST_PANEL));
    if (panel.height === panel.width) panel.height = narrowed;
    panel.width = narrowed;
  }
  const holder = spec.encoding?.facet ?? spec;
  const mean = panels.reduce((sum, panel) => sum + panel.width, 0) / panels.length;
  if (holder.columns) holder.columns = Math.max(1, Math.min(holder.columns, Math.floor((width - 20) / (mean + margin))));
  if (small) (holder.facet ?? holder).header.labelExpr = `truncate(datum.label, ${Math.floor(mean / 6)}, 'center')`;
  spec.config.title.limit = spec.config.legend.labelLimit = width - 40;
}

// How wide a legend is shows only once it is drawn.
async function fitLegend({ view, clientWidth }, picture) {
  while (picture.getBoundingClientRect().width > clientWidth && view.signal("legend_columns") > 1) {
    await view.signal("legend_columns", view.signal("legend_columns") - 1).resize().runAsync();
  }
}

// Say which charts and tables have to be scrolled, since a phone shows no scroll bar.
function markCutOff() {
  for (const box of document.querySelectorAll(".chart, .scroll")) box.classList.toggle("cut-off", box.scrollWidth > box.clientWidth + 1);
}

// Keep each menu to the values that exist under the menus before it, so that no choice is empty.
async function refresh(element) {
  const { view, notes: { menus = [], combinations = [] } } = element;
  let rows = combinations;
  menus.forEach((column, index) => {
    const signal = `pick_${column}`;
    const values = rows.map((row) => row[index]);
    if (!values.includes(view.signal(signal))) {
      view.signal(signal, typeof values[0] === "number" ? Math.max(...values) : values[0]);
    }
    const allowed = new Set(values.map(String));
    for (const option of element.querySelector(`select[name="${signal}"]`)?.options ?? []) {
      option.disabled = option.hidden = !allowed.has(option.value);
    }
    rows = rows.filter((row) => row[index] === view.signal(signal));
  });
  writeCommands(element);
  await view.resize().runAsync();
  await renewPicks(element);
  if (element.notes.attnlake) await fitLegend(element, element.querySelector("svg, canvas"));
}

// This runs ahead of Vega's own listener, which would first draw a combination that may not exist.
function onMenu(event) {
  const { currentTarget: element, target: { name, value } } = event;
  const { menus = [], combinations } = element.notes;
  const index = menus.findIndex((column) => `pick_${column}` === name);
  if (!name?.startsWith("pick_")) return writeCommands(element);
  event.stopPropagation();
  hideValues();
  // A menu that filters nothing, such as that of colours, can still change the size of the legend.
  element.view.signal(name, index < 0 ? value : combinations.find((row) => String(row[index]) === value)[index]);
  refresh(element).then(markCutOff);
}

// Draw a chart, or draw it again at a new width with its menus and its pick as they were.
async function draw(element, excess = 0) {
  const spec = JSON.parse(element.nextElementSibling.textContent);
  const old = element.view;
  for (const param of spec.params ?? []) {
    if (old && param.name.startsWith("pick_")) param.value = old.signal(param.name);
  }
  element.notes = spec.usermeta ?? {};
  const picked = old && element.notes.picks ? pickedValues(old) : [];
  element.fitted = element.clientWidth;
  fit(spec, element.fitted, excess);
  old?.finalize();
  const options = { actions: false, tooltip: false, hover: false, renderer: element.dataset.renderer };
  element.view = (await vegaEmbed(element, spec, options)).view.tooltip(() => {});
  element.view.logLevel(1); // Errors alone, from here on: Vega would warn of each panel that a menu takes away.
  await followScheme(element);
  await refresh(element);
  if (picked.length) await pick(element.view, element.notes.picks, picked);
  if (!old) {
    for (const type of ["input", "change"]) element.addEventListener(type, onMenu, true);
    listenTo(element);
    addSaveButtons(element);
  }
  if (!excess && element.scrollWidth > element.clientWidth) await draw(element, element.scrollWidth - element.clientWidth + 2);
}

// Draw the charts one at a time and the nearest first, so that the page answers while the rest are drawn.
async function drawAll() {
  const charts = [...document.querySelectorAll(".chart")];
  const unfitted = () => charts.filter((element) => element.clientWidth && element.fitted !== element.clientWidth);
  delete document.body.dataset.ready;
  while (unfitted().length) {
    await draw(least(unfitted(), (element) => Math.abs(element.getBoundingClientRect().top))).catch(console.error);
    await new Promise((resolve) => setTimeout(resolve));
  }
  markCutOff();
  document.body.dataset.ready = "true";
}

addEventListener("resize", () => document.body.dataset.ready && drawAll());
addEventListener("toggle", markCutOff, true);
drawAll();
