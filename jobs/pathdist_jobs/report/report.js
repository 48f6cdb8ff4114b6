const { cases } = JSON.parse(document.getElementById("data").textContent);
const layers = [...new Set(cases.flatMap((c) => c.pictures.flatMap((p) => p.shapes.map((s) => s.layer))))];
const PAGE = 48;
let shown = 0;

function add(parent, tag, attributes = {}, text = "") {
  const namespace = tag === "svg" || parent instanceof SVGElement ? "2000/svg" : "1999/xhtml";
  const element = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const colour = (layer) => `colour${Math.max(0, layers.indexOf(layer)) % 8}`;

function showMore() {
  for (const item of cases.slice(shown, (shown += PAGE))) {
    const card = add(document.getElementById("cases"), "article");
    add(card, "b", {}, item.image);
    add(card, "p", {}, [item.patient, item.status, item.reason, ...item.changes].filter(Boolean).join(" · "));
    for (const { data, width, height, shapes, caption } of item.pictures) {
      const svg = add(card, "svg", { viewBox: `0 0 ${width} ${height}` });
      add(svg, "image", { href: data, width, height });
      for (const shape of shapes) {
        const path = add(svg, "path", { d: shape.path, class: `${colour(shape.layer)} ${shape.filled ? "filled" : ""}` });
        add(path, "title", {}, shape.label);
      }
      add(card, "p", {}, caption);
    }
    for (const finding of item.found) add(card, "p", { class: colour(finding) }, `■ ${finding}`);
  }
  document.getElementById("more").hidden = shown >= cases.length;
}

document.getElementById("more").addEventListener("click", showMore);
showMore();
