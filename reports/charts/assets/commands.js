// The buttons under a chart that save it, and the commands that give what its menus show.

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const sqlValue = (value) => (typeof value === "number" ? value : `'${value.replaceAll("'", "''")}'`);

// Between these quoted lines the shell leaves every character as it is.
function hereDocument(text) {
  let end = "SQL";
  while (text.split("\n").includes(end)) end += "_";
  return `<<'${end}'\n${text}\n${end}`;
}

function flag([menu, value]) {
  if (["model", "layer", "n"].includes(menu)) return ` --${menu} ${shellWord(String(value))}`;
  return ` --choose ${shellWord(`${menu}=${value}`)}`;
}

function writeCommands({ view, notes, parentElement: figure }) {
  const chosen = (notes.menus ?? []).map((menu) => [menu, view.signal(`pick_${menu}`)]);
  const start = `with chosen as (select ${chosen.map(([menu, value]) => `${sqlValue(value)} as ${menu}`).join(", ")}),\n`;
  for (const block of figure.querySelectorAll("pre[data-sql]")) {
    block.textContent = `${block.dataset.command} - ${hereDocument((chosen.length ? start : "") + block.dataset.sql)}`;
  }
  const colour = figure.querySelector("select[name=pick_color]");
  if (colour) chosen.push(["color", colour.value]);
  for (const block of figure.querySelectorAll("pre[data-models]")) {
    const models = notes.menus.includes("model") ? "" : block.dataset.models;
    const settings = chosen.filter(([menu]) => menu === "model" || !("recipe" in block.dataset));
    block.textContent = block.dataset.command + models + settings.map(flag).join("");
  }
}

function addSaveButtons(element) {
  const buttons = Object.assign(document.createElement("div"), { className: "buttons" });
  for (const [format, scale] of [["png", 2], ["svg", 1]]) {
    const button = Object.assign(document.createElement("button"), { textContent: `Save ${format.toUpperCase()}` });
    button.onclick = async () => {
      const href = await element.view.toImageURL(format, scale);
      Object.assign(document.createElement("a"), { href, download: `${element.parentElement.id || "chart"}.${format}` }).click();
    };
    buttons.append(button);
  }
  element.nextElementSibling.after(buttons);
}
