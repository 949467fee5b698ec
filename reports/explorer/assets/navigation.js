// Going from one state to the next. The server makes each page from its URL, and this puts it in place of the last.
// Unlike a plain link, that keeps the scroll position, and leaves a page on which to say that the server has stopped.

const STOPPED = "The explorer has stopped, or cannot be reached. Run `attnlake explore` again, and open the address that it prints.";
const WATCH_PAUSE = 2000; // In milliseconds.
const find = (selector) => document.querySelector(selector);
let latest; // The controller of the last navigation, which a newer one cancels.

function sayTrouble(message) {
  Object.assign(find("#trouble"), { textContent: message ?? "", hidden: !message });
}

// Return the server's response, or nothing once the page says why there is none.
async function ask(url, signal) {
  try {
    const response = await fetch(url, { signal, headers: { "X-Explorer": "open page" } });
    if (response.status <= 400) return response;
    sayTrouble(response.status === 403 ? await response.text() : "The explorer has failed at this. Its terminal says why.");
  } catch {
    if (!signal?.aborted) sayTrouble(STOPPED);
  }
}

const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

async function go(url, { remember = true } = {}) {
  latest?.abort();
  const { signal } = (latest = new AbortController());
  document.body.setAttribute("aria-busy", true);
  const response = await ask(url, signal);
  const next = response && (await parsed(response).catch(() => signal.aborted || sayTrouble(STOPPED)));
  if (signal.aborted) return;
  if (next) {
    if (remember && new URL(url, location).href !== location.href) history.pushState(null, "", url);
    await show(next);
  }
  if (!signal.aborted) document.body.removeAttribute("aria-busy");
}

async function show(next) {
  const [old, main, focused] = [find("main"), next.querySelector("main"), document.activeElement];
  const isSamePage = old.dataset.page === main.dataset.page;
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  // Until it is drawn, the new chart takes the old one's room, so that the page does not jump.
  if (isSamePage && old.querySelector(".chart")) main.querySelector(".chart")?.style.setProperty("min-height", `${old.querySelector(".chart").offsetHeight}px`);
  old.querySelector(".chart")?.view?.finalize();
  hideValues();
  sayTrouble();
  find("#newer").hidden = true;
  document.title = next.title;
  find("nav").replaceWith(next.querySelector("nav"));
  old.replaceWith(main);
  if (isSamePage) main.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
  else scrollTo(0, 0);
  await drawAll();
  find(".chart")?.style.removeProperty("min-height");
  const revealed = main.querySelector("[data-reveal]"); // What a click has added below the chart.
  if (isSamePage && revealed?.dataset.reveal !== old.querySelector("[data-reveal]")?.dataset.reveal) revealed?.scrollIntoView({ block: "nearest" });
  if (isSamePage && document.activeElement === document.body) {
    (focused.matches(".chart") ? find(".chart") : document.getElementById(focused.id))?.focus({ preventScroll: true });
  }
}

async function download(url) {
  document.body.setAttribute("aria-busy", true);
  const response = await ask(url);
  if (response?.ok) {
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: url.pathname.split("/").at(-1) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } else if (response) sayTrouble((await parsed(response)).querySelector("main .error").textContent);
  document.body.removeAttribute("aria-busy");
}

// Show a job's new results. Where that would undo what the reader is doing, offer them instead.
async function watch() {
  const started = performance.now();
  const response = document.hidden ? undefined : await ask("commits");
  if (response && find("#trouble").textContent === STOPPED) sayTrouble();
  const commits = response?.ok ? await response.json().catch(() => undefined) : undefined;
  const main = find("main");
  if (commits !== undefined && commits !== Number(main.dataset.commits) && !document.body.hasAttribute("aria-busy")) {
    const isInUse = ["prompt", "sql"].includes(main.dataset.page) || find("main :is(input:focus, select:focus, details[open], .chart:active)");
    if (isInUse) find("#newer").hidden = false;
    else await go(location.href, { remember: false });
  }
  // A large lake takes seconds to open again, and a job that is writing to it should keep most of the processor.
  setTimeout(watch, Math.max(WATCH_PAUSE, 4 * (performance.now() - started)));
}

addEventListener("click", (event) => {
  if (event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const inRow = getSelection().isCollapsed ? event.target.closest("tr")?.querySelector("a.open") : undefined;
  const link = event.target.closest("a[href]") ?? inRow;
  if (!link) return;
  event.preventDefault();
  if (link.hasAttribute("download")) download(new URL(link.href));
  else go(link.href);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  go(`${event.target.getAttribute("action")}?${new URLSearchParams(new FormData(event.target))}`);
});
addEventListener("popstate", () => go(location.href, { remember: false }));
find("#newer button").onclick = () => go(location.href, { remember: false });
setTimeout(watch, WATCH_PAUSE);
