// Filters and hovering. Without this script the page shows everything, with the browser's own tips.
"use strict";
const form = document.getElementById("filters");
const fields = [...form.querySelectorAll("select, input")];
const cases = JSON.parse(form.dataset.all).map(([id, axes]) => ({ id, axes: new Map(axes) }));

function passes({ id, axes }, { type, name, value }) {
  if (type !== "search") return axes.get(name) === value;
  return value.toLowerCase().split(" ").every((word) => id.toLowerCase().includes(word));
}

function filter() {
  const chosen = fields.filter((field) => field.value);
  const shown = cases.map((one) => chosen.every((field) => passes(one, field)));
  for (const element of document.querySelectorAll("[data-cases]")) {
    element.classList.toggle("off", !element.dataset.cases.split(" ").some((n) => shown[n]));
  }
  for (const group of document.querySelectorAll(".group")) {
    if (group.dataset.cases) continue;
    group.classList.toggle("off", !group.querySelector("[data-cases]:not(.off)"));
  }
  form.querySelector("output").value = `${shown.filter(Boolean).length} of ${cases.length} cases`;
  return chosen;
}

// The choice is kept in the address, so that a link shows the same view.
function follow() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) field.value = wanted.get(field.name) ?? "";
  filter();
}
form.addEventListener("input", () => {
  const chosen = filter().map((field) => [field.name, field.value]);
  history.replaceState(null, "", "#" + new URLSearchParams(chosen));
});
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", follow);
form.hidden = false;
follow();

const tip = document.getElementById("tip");
addEventListener("mouseover", ({ target, clientX, clientY }) => {
  const mark = target.closest?.(".mark");
  tip.hidden = !mark;
  if (!mark) return;
  // The browser would show the title as well, a second later.
  const title = mark.querySelector("title");
  if (title) mark.dataset.tip = title.textContent;
  title?.remove();
  tip.textContent = mark.dataset.tip.replaceAll("; ", "\n");
  const below = clientY + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 24)) + "px";
  tip.style.top = (below ? clientY + 16 : clientY - 8 - tip.offsetHeight) + "px";
});
