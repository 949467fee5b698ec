// Showing a mark's values for the pointer, a tap or the keyboard. Vega alone would answer with whatever is on top.

const REACH = 20; // In pixels.
const LONGEST_UNBROKEN = 24; // In characters, which is enough for any number.
const valuesBox = document.getElementById("values");

// Return the marks that have values, each with its middle in the picture.
function pointsOf(view) {
  const points = [];
  const walk = (mark, x, y) => {
    for (const item of mark.items) {
      if (item.tooltip) points.push({ item, x: x + item.x + (item.width ?? 0) / 2, y: y + item.y + (item.height ?? 0) / 2 });
      for (const child of item.items ?? []) walk(child, x + (item.x ?? 0), y + (item.y ?? 0));
    }
  };
  const [x, y] = view.origin();
  walk(view.scenegraph().root, x + view.padding().left, y + view.padding().top);
  return points;
}

function least(points, cost) {
  return points.reduce((best, point) => (best && cost(best) <= cost(point) ? best : point), undefined);
}

function hideValues() {
  valuesBox.hidden = true;
  document.querySelector(".ring")?.remove();
}

function showValues(element, point) {
  hideValues();
  if (!point) return;
  valuesBox.replaceChildren();
  for (const cells of Object.entries(point.item.tooltip)) {
    const row = valuesBox.insertRow();
    for (const text of cells) {
      const cell = row.insertCell();
      cell.textContent = ["null", "NaN"].includes(text) && cells[0] !== "text" ? "–" : text;
      cell.classList.toggle("long", cell.textContent.length > LONGEST_UNBROKEN);
    }
  }
  valuesBox.hidden = false;
  const corner = element.querySelector("svg, canvas").getBoundingClientRect();
  const [x, y] = [corner.left + point.x, corner.top + point.y];
  const place = (box, left, top) => Object.assign(box.style, { left: `${scrollX + left}px`, top: `${scrollY + top}px` });
  place(document.body.appendChild(Object.assign(document.createElement("div"), { className: "ring" })), x, y);
  const { offsetWidth: width, offsetHeight: height } = valuesBox;
  const left = Math.max(0, Math.min(x + 14, document.documentElement.clientWidth - width - 4));
  place(valuesBox, left, y + height + 20 < innerHeight ? y + 14 : y - height - 14);
}

function pickedValues(view) {
  return view.data("picked_store").map((picked) => picked.values[0]);
}

function pick(view, { field }, values) {
  return view.data("picked_store", values.map((value) => ({ unit: "", fields: [{ type: "E", field }], values: [value] }))).runAsync();
}

// When a menu changes, keep a highlighted curve that is still drawn. Drop a picked cluster, whose number is another graph's.
function renewPicks({ view, notes: { picks } }) {
  if (!picks) return;
  const shown = new Set(pointsOf(view).map(({ item }) => item.datum[picks.field]));
  return pick(view, picks, pickedValues(view).filter((value) => picks.byLegend && shown.has(value)));
}

function listenTo(element) {
  let current;
  const show = (point) => showValues(element, (current = point));

  // While a curve is highlighted, the others do not answer.
  const candidates = () => {
    const { view, notes: { picks } } = element;
    const lit = picks?.byLegend ? pickedValues(view) : [];
    return pointsOf(view).filter(({ item }) => !lit.length || lit.includes(item.datum[picks.field]));
  };
  const under = (event) => {
    if (!event.target.closest("svg, canvas")) return undefined;
    const corner = element.querySelector("svg, canvas").getBoundingClientRect();
    const [x, y] = [event.clientX - corner.left, event.clientY - corner.top];
    const outside = (offset, size = 0) => Math.max(0, Math.abs(offset) - size / 2);
    const distance = (point) => Math.hypot(outside(point.x - x, point.item.width), outside(point.y - y, point.item.height));
    const point = least(candidates(), distance);
    return point && distance(point) <= REACH ? point : undefined;
  };
  const toggle = ({ item }) => {
    const { view, notes: { picks } } = element;
    const value = item.datum[picks.field];
    pick(view, picks, pickedValues(view).includes(value) ? [] : [value]);
  };
  // The explorer listens for this, and opens what lies behind the point.
  const announce = ({ item }) => element.dispatchEvent(new CustomEvent("pointchosen", { bubbles: true, detail: item.datum }));
  const next = (key) => {
    const points = candidates();
    const index = points.findIndex(({ item }) => item === current?.item);
    if (index < 0) return points[0];
    const [along, across] = key === "ArrowRight" || key === "ArrowLeft" ? "xy" : "yx";
    const step = key === "ArrowRight" || key === "ArrowDown" ? 1 : -1;
    // Left and right follow a curve, or a prompt's nodes. The cells of a map have no such order.
    if (along === "x" && current.item.mark.marktype !== "rect") return points[index + step] ?? current;
    const ahead = (point) => step * (point[along] - current[along]);
    const cost = (point) => 20 * Math.abs(point[across] - current[across]) + ahead(point);
    return least(points.filter((point) => ahead(point) > 0), cost) ?? current;
  };

  element.tabIndex = 0;
  element.addEventListener("pointermove", (event) => event.pointerType !== "touch" && show(under(event)));
  element.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && hideValues());
  element.addEventListener("blur", hideValues);
  // This runs ahead of Vega, whose background starts just beside a mark and ends at the panels' edges.
  element.addEventListener("click", (event) => {
    const { view, notes: { picks } } = element;
    show(under(event));
    if (current) {
      event.stopPropagation();
      if (picks?.byLegend === false) toggle(current);
      announce(current);
    } else if (picks && event.target.closest("svg, canvas") && !event.target.closest(".role-legend")) {
      pick(view, picks, []);
    }
  }, true);
  element.addEventListener("keydown", (event) => {
    const { view, notes: { picks } } = element;
    if (event.target !== element || event.altKey || event.metaKey) return;
    if (event.key.startsWith("Arrow")) show(next(event.key));
    else if (event.key === "Enter" && picks && current) toggle(current);
    else if (event.key === "Enter" && current) announce(current);
    else if (event.key === "Escape") {
      show(undefined);
      if (picks) pick(view, picks, []);
    } else return;
    event.preventDefault();
  });
}
