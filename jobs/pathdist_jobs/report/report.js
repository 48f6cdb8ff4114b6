// Users' text reaches the page through textContent alone, so it is never parsed as markup.
const byId = (id) => document.getElementById(id);
const { cases } = JSON.parse(byId("data").textContent);
const PAGE = 24;
const CARD_LINES = 4;

const answered = (item) => item.status === "ok" || item.status === "flagged";
const GROUPS = {
  all: ["the most urgent first", () => true],
  failed: ["could not be read", (item) => item.status === "failed"],
  changed: ["since the last run", (item) => item.changes.length > 0],
  flagged: ["answered, but unusual", (item) => item.status === "flagged"],
  uncertain: ["a close decision", (item) => item.uncertain],
  skipped: ["nothing to annotate", (item) => item.status === "skipped"],
};

const sorted = (names) => [...new Set(names)].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
const shapesOf = (item) => item.pictures.flatMap((picture) => picture.shapes);
const layersOf = (item) => shapesOf(item).map((shape) => shape.layer);
const findings = sorted(cases.flatMap((item) => item.found));
const layers = sorted(cases.flatMap(layersOf));
const coloured = [...new Set([...findings, ...layers])];
const faint = new Set(cases.flatMap((item) => shapesOf(item).filter((shape) => shape.faint).map((shape) => shape.layer)));
const colour = (name) => (faint.has(name) ? "faint" : `colour${coloured.indexOf(name) % COLOURS}`);
const folded = (text) => text.normalize("NFKC").toLowerCase();
const number = (count) => count.toLocaleString("en");

const hiddenLayers = new Set();
let group = "all";
let matching = [];
let shown = 0;
let viewed = 0;

function add(parent, tag, attributes = {}, text = "") {
  const namespace = tag === "svg" || parent instanceof SVGElement ? "2000/svg" : "1999/xhtml";
  const element = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function drawPicture(parent, { data, width, height, shapes, caption }, whole) {
  const figure = add(parent, "figure", { style: `flex-grow: ${(10 * width) / height}` }); // so heights are equal
  const svg = add(figure, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption });
  add(svg, "image", { href: data, width, height, preserveAspectRatio: "none" });
  for (const shape of shapes) {
    const style = `${colour(shape.layer)} ${shape.filled ? "filled" : ""}`;
    const path = add(svg, "path", { d: shape.path, class: style, "data-layer": shape.layer });
    if (shape.label) add(path, "title", {}, shape.label);
  }
  if (whole && caption) add(figure, "figcaption", {}, caption);
}

function drawCase(parent, item, whole) {
  const pictures = add(parent, "div", { class: "pictures" });
  for (const picture of item.pictures.slice(0, whole ? undefined : 3)) drawPicture(pictures, picture, whole);
  const text = add(parent, "div", { class: "text" });
  add(text, "h3", {}, item.image);
  const line = add(text, "p", { class: "patient" }, item.patient && `Patient ${item.patient} `);
  for (const [name, [, has]] of Object.entries(GROUPS)) {
    if (name !== "all" && has(item)) add(line, "span", { class: `badge ${name}` }, name);
  }
  if (item.reason) add(text, "p", { class: "reason" }, item.reason);
  const found = add(text, "p", { class: "found" });
  // Findings may share a region, so pointing at one shows its overlay alone.
  const isolate = (finding) => {
    for (const path of pictures.querySelectorAll("path")) {
      path.classList.toggle("aside", layersOf(item).includes(finding) && path.dataset.layer !== finding);
    }
  };
  for (const finding of item.found) {
    const chip = add(found, "span", { class: colour(finding) });
    add(chip, "span", {}, finding);
    chip.onmouseenter = () => isolate(finding);
    chip.onmouseleave = () => isolate(null);
  }
  if (!answered(item)) add(found, "em", {}, "Not answered: this is not a negative result.");
  else if (findings.length && !item.found.length) add(found, "em", {}, "No finding");
  const lines = [...item.changes.map((change) => `Changed: ${change}`), ...item.details];
  const listed = whole ? lines : lines.slice(0, CARD_LINES);
  for (const detail of listed) add(text, "p", { class: "detail" }, detail);
  if (listed.length < lines.length) add(text, "p", { class: "detail" }, `and ${lines.length - listed.length} more`);
  if (whole && answered(item) && !item.pictures.length && layers.length) {
    add(text, "p", { class: "detail" }, "To keep this page small, only the most urgent cases and clear examples have a picture. To see this one, annotate it by itself into another folder.");
  }
}

function applyLayers() {
  for (const path of document.querySelectorAll("path[data-layer]")) {
    path.classList.toggle("off", hiddenLayers.has(path.dataset.layer));
  }
  for (const box of document.querySelectorAll("input[data-layer]")) box.checked = !hiddenLayers.has(box.dataset.layer);
}

function drawSwitches(parent, names) {
  parent.replaceChildren();
  if (!names.length) return;
  const set = (chosen, on) => {
    for (const name of chosen) hiddenLayers[on ? "delete" : "add"](name);
    applyLayers();
  };
  add(parent, "b", {}, "Overlays");
  add(parent, "button", {}, "All").onclick = () => set(layers, true);
  add(parent, "button", {}, "None").onclick = () => set(layers, false);
  for (const name of names) {
    const label = add(parent, "label", { class: colour(name) });
    add(label, "input", { type: "checkbox", "data-layer": name }).onchange = (event) => set([name], event.target.checked);
    add(label, "span", {}, name);
  }
}

function view(index) {
  viewed = Math.min(Math.max(index, 0), matching.length - 1);
  byId("viewed").replaceChildren();
  drawCase(byId("viewed"), matching[viewed], true);
  drawSwitches(byId("viewer-layers"), sorted(layersOf(matching[viewed])));
  byId("position").textContent = `${number(viewed + 1)} of ${number(matching.length)}`;
  applyLayers();
  if (!byId("viewer").open) byId("viewer").showModal();
}

function showMore() {
  const first = shown;
  shown += PAGE;
  matching.slice(first, shown).forEach((item, offset) => {
    const card = add(byId("cases"), "article", { tabindex: 0 });
    drawCase(card, item, false);
    card.onclick = () => {
      if (getSelection().isCollapsed) view(first + offset);
    };
    card.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      view(first + offset);
    };
  });
  byId("more").hidden = shown >= matching.length;
  applyLayers();
}

function filter() {
  const words = folded(byId("search").value).split(/\s+/).filter(Boolean);
  const choice = byId("finding").selectedIndex;
  const hasFinding = (item) =>
    choice === 0 || (choice > findings.length ? answered(item) && !item.found.length : item.found.includes(findings[choice - 1]));
  const searched = cases.filter((item) => {
    item.words ??= folded([item.image, item.patient, item.reason, ...item.found, ...item.details, ...item.changes].join("\n"));
    return hasFinding(item) && words.every((word) => item.words.includes(word));
  });
  for (const button of byId("groups").children) {
    const count = searched.filter(GROUPS[button.name][1]).length;
    button.firstChild.textContent = number(count);
    button.classList.toggle("empty", !count);
    button.setAttribute("aria-pressed", button.name === group);
  }
  matching = searched.filter(GROUPS[group][1]);
  if (choice) matching.sort((a, b) => !a.pictures.length - !b.pictures.length);
  byId("count").textContent = `${number(matching.length)} of ${number(cases.length)} cases`;
  byId("cases").replaceChildren();
  shown = 0;
  showMore();
}

function chooseFinding() {
  const finding = findings[byId("finding").selectedIndex - 1];
  for (const name of findings) hiddenLayers[layers.includes(finding) && name !== finding ? "add" : "delete"](name);
  filter();
}

function sortRows(header) {
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const cell of header.parentNode.cells) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const body = header.closest("table").tBodies[0];
  const text = (row) => row.cells[header.cellIndex].textContent;
  const value = (row) => parseFloat(text(row).replaceAll(",", ""));
  const order = (a, b) => isNaN(value(a)) - isNaN(value(b)) || direction * (value(a) - value(b) || text(a).localeCompare(text(b)));
  body.append(...[...body.rows].sort(order));
}

for (const [name, [meaning]] of Object.entries(GROUPS)) {
  const button = add(byId("groups"), "button", { name, class: name });
  add(button, "b");
  add(button, "span", {}, name);
  add(button, "small", {}, meaning);
  button.onclick = () => {
    group = name;
    filter();
  };
}
add(byId("finding"), "option", {}, "Any finding");
for (const finding of findings) {
  add(byId("finding"), "option", {}, `${finding} (${number(cases.filter((item) => item.found.includes(finding)).length)})`);
}
add(byId("finding"), "option", {}, "Answered, with no finding");
byId("finding").hidden = !findings.length;
byId("finding").onchange = chooseFinding;
byId("search").oninput = filter;
byId("more").onclick = showMore;
byId("previous").onclick = () => view(viewed - 1);
byId("next").onclick = () => view(viewed + 1);
byId("close").onclick = () => byId("viewer").close();
document.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && byId("viewer").open) view(viewed + step);
};
for (const header of document.querySelectorAll("th")) header.onclick = () => sortRows(header);
for (const chart of document.querySelectorAll(".chart")) {
  const curves = chart.querySelectorAll("g");
  chart.querySelectorAll("input").forEach((box, index) => {
    box.onchange = () => curves[index].classList.toggle("off", !box.checked);
  });
}
drawSwitches(byId("layers"), layers);
filter();
