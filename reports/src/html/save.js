// Saves a chart as it is filtered, with its titles, its legend, and what it was measured with.
"use strict";
const SVG = "http://www.w3.org/2000/svg";
const [LINE_HEIGHT, LETTERS_PER_LINE, PNG_ZOOM] = [16, 50, 2.5];

function add(parent, name, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(SVG, name));
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function standalone(figure) {
  const chart = figure.querySelector("svg");
  const { width, height } = chart.viewBox.baseVal;
  const file = add(new DocumentFragment(), "svg", { width, "font-size": 12, fill: "#222", "font-family": "DejaVu Sans, sans-serif" });
  add(file, "rect", { width: "100%", height: "100%", fill: "#fff" });
  let y = 4;
  const write = (text, x) => {
    const lines = text.match(new RegExp(`\\S.{0,${LETTERS_PER_LINE - 1}}(?=\\s|$)|\\S{${LETTERS_PER_LINE}}`, "g")) ?? [];
    for (const line of lines) add(file, "text", { x, y: (y += LINE_HEIGHT) }, line);
  };
  write(figure.closest("section")?.querySelector("h3")?.textContent ?? "", 8);
  write(chart.getAttribute("aria-label"), 8);
  const body = add(file, "g", { transform: `translate(0 ${y + 6})` });
  body.append(...chart.cloneNode(true).childNodes);
  body.querySelectorAll(".off").forEach((hidden) => hidden.remove());
  y += height + 6;
  for (const line of body.querySelectorAll(".line:not([data-name=''])")) {
    const sample = add(file, "g", { transform: `translate(8 ${y + 6})`, fill: line.getAttribute("fill") });
    sample.appendChild(line.querySelector(".stroke").cloneNode()).setAttribute("d", "M0 6h28");
    add(sample, "path", { d: line.querySelector(".mark")?.getAttribute("d").replace(/^M[^m]*/, "M14 6") ?? "" });
    write(line.dataset.name, 42);
  }
  const drawn = [figure, ...body.querySelectorAll(".line")].flatMap((one) => (one.dataset.cases ? casesOf(one.dataset.cases) : []));
  const stack = drawn.filter((n) => shown[n]).flatMap((n) => cases[n].stack);
  for (const text of new Set([...stack, form.dataset.hosts])) write(text, 8);
  file.setAttribute("height", y + 8);
  file.setAttribute("viewBox", `0 0 ${width} ${y + 8}`);
  return "data:image/svg+xml;charset=utf-8," + encodeURIComponent(new XMLSerializer().serializeToString(file));
}

async function asPng(address) {
  const image = Object.assign(new Image(), { src: address });
  await new Promise((resolve) => (image.onload = resolve));
  const [width, height] = [image.width * PNG_ZOOM, image.height * PNG_ZOOM];
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  return canvas.toDataURL();
}

for (const caption of document.querySelectorAll("figcaption")) {
  caption.insertAdjacentHTML("afterend", '<span class="save">Save as <button>SVG</button> <button>PNG</button></span>');
}
addEventListener("click", async ({ target }) => {
  if (!target.matches?.(".save button")) return;
  const [figure, format] = [target.closest("figure"), target.textContent.toLowerCase()];
  const href = format === "png" ? await asPng(standalone(figure)) : standalone(figure);
  const name = figure.querySelector("figcaption").textContent.toLowerCase().match(/[a-z0-9]+/g)?.join("-") ?? "chart";
  Object.assign(document.createElement("a"), { href, download: `${name}.${format}` }).click();
});
