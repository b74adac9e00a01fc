// The tips of the charts, for the pointer and for the keyboard.
"use strict";
const tip = document.getElementById("tip");

// Takes the text out of a mark's title, which the browser would otherwise show as well.
function textOf(mark) {
  const title = mark.querySelector("title");
  if (title) mark.dataset.tip = title.textContent;
  title?.remove();
  return mark.dataset.tip;
}

// Returns a chart's marks in groups that share a place on its x axis, from left to right.
function stops(svg) {
  const places = new Map();
  for (const mark of [...svg.querySelectorAll(".mark")].filter(isShown)) {
    const { x, y, width, height } = mark.getBoundingClientRect();
    const key = mark.matches(".line .mark") ? parseFloat(mark.getAttribute("d").slice(1)) : mark;
    if (!places.has(key)) places.set(key, { x: x + width / 2, y: y + height / 2, marks: [] });
    places.get(key).marks.push({ mark, y, text: textOf(mark) });
  }
  const all = [...places.values()];
  return svg.querySelector(".line") ? all.sort((a, b) => a.x - b.x) : all;
}

function show({ marks }, x, y) {
  const brief = ({ mark, text }) => [text.split("; ")[0], mark.parentNode.dataset.name].filter(Boolean).join("  ");
  const several = [marks[0].mark.dataset.x ?? [], marks.sort((a, b) => a.y - b.y).map(brief)].flat();
  tip.textContent = marks.length > 1 ? several.join("\n") : marks[0].text.replaceAll("; ", "\n");
  tip.hidden = false;
  const below = y + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = Math.max(0, Math.min(x + 12, innerWidth - tip.offsetWidth - 24)) + "px";
  tip.style.top = (below ? y + 16 : y - 8 - tip.offsetHeight) + "px";
}

addEventListener("mousemove", ({ target, clientX, clientY }) => {
  const svg = target.closest?.("figure > svg");
  const all = svg ? stops(svg) : [];
  const ofLines = all.filter(({ marks }) => marks[0].mark.matches(".line .mark"));
  const pointed = all.find(({ marks }) => marks.some(({ mark }) => mark.contains(target)));
  const stop = pointed ?? ofLines.sort((a, b) => Math.abs(a.x - clientX) - Math.abs(b.x - clientX))[0];
  if (stop) show(stop, clientX, clientY);
  else tip.hidden = true;
});

let place = 0;
function step(svg, by) {
  const all = stops(svg);
  place = Math.max(0, Math.min(place + by, all.length - 1));
  if (all.length) show(all[place], all[place].x, all[place].y);
}
addEventListener("focusin", ({ target }) => {
  if (target.matches?.("figure > svg:focus-visible")) step(target, -Infinity);
});
addEventListener("focusout", () => (tip.hidden = true));
addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (event.key === "Escape") tip.hidden = true;
  if (!by || !event.target.matches?.("figure > svg")) return;
  event.preventDefault();
  step(event.target, by);
});
