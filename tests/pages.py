"""Reading what a browser has drawn."""

import json
from xml.etree import ElementTree

HOSTILE = ["</script><img src=x onerror=alert(1)>", "{{7*7}}"]

LABELLED = [
    {
        "text": f"{HOSTILE[0]} {'so ' * index}",
        HOSTILE[1]: HOSTILE[index % 2],
        "size": index,
        "id": f"p{index}",
    }
    for index in range(14)
]

# The scene's drawn items of one mark type: their data, and where they are on the page.
ITEMS = """(element, type) => {
  const found = [], box = element.querySelector("svg, canvas").getBoundingClientRect();
  const [left, top] = element.view.origin();
  const walk = (mark, x, y) => mark.items.forEach((item) => {
    if (mark.role === "mark" && (!type || mark.marktype === type)) {
      const datum = Object.entries(item.datum).filter(([_, value]) => !Array.isArray(value));
      const [across, down] = [x + item.x + (item.width ?? 0) / 2, y + item.y + (item.height ?? 0) / 2];
      const at = [box.left + left + 5 + across, box.top + top + 5 + down];
      const {opacity, fill, tooltip: tip} = item;
      found.push({...Object.fromEntries(datum), at, opacity, fill, tip});
    }
    (item.items ?? []).forEach((child) => walk(child, x + (item.x ?? 0), y + (item.y ?? 0)));
  });
  walk(element.view.scenegraph().root, 0, 0);
  return JSON.stringify(found);
}"""


def items(page, figure, kind="symbol"):
    chart = page.locator(f"{figure} .chart")
    chart.scroll_into_view_if_needed()
    chart.evaluate(
        "e => new Promise(done => setTimeout(done, 100)).then(() => e.view.runAsync()).then(() => 0)"
    )
    return json.loads(chart.evaluate(ITEMS, kind))


def values(page):
    """What the box beside the pointer says."""
    rows = "box => box.hidden ? [] : [...box.rows].map(row => [...row.cells].map(cell => cell.textContent))"
    return dict(page.locator("#values").evaluate(rows))


def texts(page, figure):
    """All the words in a chart, even one on a canvas."""
    picture = page.locator(f"{figure} .chart").evaluate("element => element.view.toSVG()")
    return list(ElementTree.fromstring(picture).itertext())


def charted_rows(chart):
    """The rows inside a chart of curves: one for each curve, with its values as lists."""
    (rows,) = chart.to_dict()["datasets"].values()
    return json.loads(rows)
