"use strict";

// Vega-Lite has no reflow, so a chart gets as many columns of panels as fit when it is drawn.
function fit(spec, width) {
  const panels = spec.concat ?? [spec.spec ?? spec];
  const small = panels.every((panel) => panel.width <= 230);
  const bare = small && panels[0].layer?.length === 2; // A token graph, which has no axes.
  const margin = bare ? 14 : small ? 40 : 62;
  for (const panel of panels) {
    const narrowed = Math.min(panel.width, small ? Math.floor(width / 2) - margin - 16 : width - margin - 14);
    if (panel.height === panel.width) panel.height = narrowed;
    panel.width = narrowed;
  }
  const holder = spec.encoding?.facet ?? spec;
  const mean = panels.reduce((sum, panel) => sum + panel.width, 0) / panels.length;
  if (holder.columns) holder.columns = Math.max(1, Math.min(holder.columns, Math.floor((width - 20) / (mean + margin))));
  if (small) (holder.facet ?? holder).header.labelLimit = mean;
  const drawn = Math.min(width, (holder.columns ?? 1) * (mean + margin));
  spec.config.legend.columns = Math.max(1, Math.min(5, Math.floor((drawn - 50) / 130)));
  spec.config.title.limit = width - 20;
}

// Keep each menu to the values that exist under the menus before it, so that no choice is empty.
function chainChoosers(element, view, { choosers = [], combinations = [] } = {}) {
  const update = () => {
    let rows = combinations;
    choosers.forEach((column, index) => {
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
    return view.runAsync();
  };
  // Ahead of Vega's own listener, which would first draw the combination that may not exist.
  const choose = (event) => {
    const index = choosers.findIndex((column) => `pick_${column}` === event.target.name);
    if (index < 0) return;
    event.stopPropagation();
    view.signal(event.target.name, combinations.find((row) => String(row[index]) === event.target.value)[index]);
    update();
  };
  for (const type of ["input", "change"]) element.addEventListener(type, choose, true);
  return update();
}

async function draw(element) {
  const spec = JSON.parse(element.nextElementSibling.textContent);
  fit(spec, element.clientWidth);
  const { view } = await vegaEmbed(element, spec, { actions: false, renderer: element.dataset.renderer });
  await chainChoosers(element, view, spec.usermeta);
  element.view = view;
}

// One at a time and the nearest first, so that the page answers while the rest are drawn.
async function drawAll() {
  const waiting = [...document.querySelectorAll(".chart")];
  const distance = (element) => Math.abs(element.getBoundingClientRect().top);
  while (waiting.length) {
    waiting.sort((a, b) => distance(b) - distance(a));
    await draw(waiting.pop()).catch(console.error);
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.ready = "true";
}

drawAll();
