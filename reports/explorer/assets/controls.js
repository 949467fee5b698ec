// What the menus, the charts and the inspect views do to the URL.

const DRAG = 4; // A pointer that moves further than this many pixels is brushing, and not clicking.
let pressed; // Where the pointer went down in a chart, and whether it has since been dragged.

// Return this page's URL with some settings changed. A value of undefined removes its setting.
function urlWith(changes) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url.href;
}

// Put the brush's ends into the URL, with as many digits as its width needs.
function followBrush({ view, notes: { brush } }) {
  const changes = { page: undefined };
  for (const [axis, field] of Object.entries(brush)) {
    const ends = view.signal("brush")[field]?.toSorted((a, b) => a - b) ?? [];
    const digits = Math.min(20, Math.max(0, 3 - Math.floor(Math.log10(ends[1] - ends[0]))));
    [changes[`${axis}_from`], changes[`${axis}_to`]] = ends.map((end) => Number(end.toFixed(digits)));
  }
  if (urlWith(changes) !== urlWith({ page: undefined })) go(urlWith(changes));
}

addEventListener("pointerdown", ({ target, clientX: x, clientY: y }) => {
  pressed = target.matches(".chart canvas") ? { chart: target.closest(".chart"), x, y } : undefined;
}, true);
addEventListener("pointerup", ({ clientX, clientY }) => {
  if (!pressed) return;
  const press = pressed;
  press.isDrag = Math.hypot(clientX - press.x, clientY - press.y) > DRAG;
  // By then the click has been seen. One on the background takes the brush away.
  setTimeout(() => {
    pressed = undefined;
    if (press.chart.notes.brush && !press.hasChosen) followBrush(press.chart);
  });
});
addEventListener("pointchosen", ({ target, detail: datum }) => {
  if (pressed?.isDrag) return;
  const { links, linkedBy } = target.closest("figure").dataset;
  const link = JSON.parse(links)[linkedBy.split(" ").map((field) => datum[field]).join(" ")];
  if (!link) return;
  if (pressed) pressed.hasChosen = true;
  go(link);
});

// An inspect view says what it shows. A new layer or head is a step for Back, and a new token is not.
addEventListener("inspected", ({ target: frame, detail: { isStep, ...shown } }) => {
  const url = urlWith(Object.fromEntries(Object.entries(shown).map(([name, value]) => [name + frame.dataset.suffix, value])));
  history[isStep ? "pushState" : "replaceState"](null, "", url);
  // The links and the form that choose a second prompt keep the first as it is now.
  if (frame.dataset.suffix) return;
  for (const link of document.querySelectorAll(".chips a")) {
    const linked = new URL(link.href);
    for (const [name, value] of Object.entries(shown)) linked.searchParams.set(name, value ?? "");
    link.href = linked.href;
  }
  for (const [name, value] of Object.entries(shown)) find(`form input[name=${name}]`).value = value ?? "";
});

addEventListener("change", ({ target }) => target.closest("form.live")?.requestSubmit());
addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (target.id === "query" && key === "Enter" && (ctrlKey || metaKey)) target.form.requestSubmit();
});
addEventListener("input", ({ target }) => {
  if (target.id !== "find-view") return;
  const words = target.value.toLowerCase().split(" ");
  for (const item of find("#views").children) item.hidden = !words.every((word) => item.dataset.words.includes(word));
});

// A new filter is sent as TEST:COLUMN=VALUE. This runs ahead of the listener that sends the form.
addEventListener("submit", ({ target }) => {
  if (target.id === "add-filter") find("#filter-value").name = `${find("#filter-test").value}:${find("#filter-column").value}`;
}, true);
addEventListener("focusin", ({ target }) => {
  if (target.id !== "filter-value") return;
  const suggestions = new Map(Object.entries(JSON.parse(target.form.dataset.suggestions)));
  target.list.replaceChildren(...(suggestions.get(find("#filter-column").value) ?? []).map((value) => new Option(value, value)));
});
