// Showing charts in the dark. A chart keeps its light colours, which are changed only on their way to the screen.
// So whatever is saved or printed is light.

// The colours of charts that would not show on a dark page, each with its stand-in. Continuous scales stay as they are.
const DARK_COLOURS = new Map(Object.entries({
  // The paper, text, axes and edges.
  white: "#14181d", black: "#e4e7eb", "#000": "#e4e7eb", "#1f2933": "#e4e7eb",
  "#616e7c": "#a3aebb", "#52606d": "#6f7c8b", "#9aa5b1": "#6f7c8b", "#e4e7eb": "#2c343e",
  // Families, clusters and other marks.
  "#33638d": "#5596d6", "#433e85": "#8b7ff0", "#2a0a3d": "#e6c8fa", "#b0154e": "#f0558c",
  "#0072b2": "#1f8fd6", "#332288": "#7f6fe8", "#882255": "#c43f82", "#0000ff": "#4d4dff",
}));
const DARK_SCREEN = "screen and (prefers-color-scheme: dark)";
const darkScreen = matchMedia(DARK_SCREEN);
let isPrinting = false;

// A style sheet recolours the charts that are SVG.
function addDarkStyles() {
  const rules = [...DARK_COLOURS].flatMap(([light, dark]) =>
    ["fill", "stroke"].map((paint) => `.chart [${paint}="${light}"] { ${paint}: ${dark}; }`));
  document.head.appendChild(document.createElement("style")).textContent = `@media ${DARK_SCREEN} { ${rules.join("\n")} }`;
}

// No style sheet reaches into a canvas, so its colours are changed as Vega sets them.
function followScheme(element) {
  const context = element.querySelector("canvas")?.getContext("2d");
  if (!context) return;
  const shown = (colour) => (darkScreen.matches && !isPrinting && DARK_COLOURS.get(colour)) || colour;
  for (const paint of ["fillStyle", "strokeStyle"]) {
    const { get, set } = Object.getOwnPropertyDescriptor(CanvasRenderingContext2D.prototype, paint);
    Object.defineProperty(context, paint, { get, set: (colour) => set.call(context, shown(colour)) });
  }
  if (darkScreen.matches) return repaint(element);
}

// Vega paints everything again when the background is set.
function repaint({ view }) {
  return view.signal("background", view.background(), { force: true }).runAsync();
}

function repaintCanvases() {
  for (const element of document.querySelectorAll(".chart")) {
    if (element.view && element.querySelector("canvas")) repaint(element);
  }
}

addDarkStyles();
darkScreen.addEventListener("change", repaintCanvases);
for (const type of ["beforeprint", "afterprint"]) {
  addEventListener(type, () => {
    isPrinting = type === "beforeprint";
    repaintCanvases();
  });
}
