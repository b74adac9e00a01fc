// The filters. Without these scripts the page shows everything, with the browser's own tips.
"use strict";
const form = document.getElementById("filters");
const cases = JSON.parse(form?.dataset.all ?? "[]").map((one) => ({ ...one, axes: new Map(one.axes) }));
const casesOf = (list) => list.split(" ").map(Number);
const isShown = (element) => !element.closest(".off");
let shown = cases.map(() => true);

// Reads a cell such as "1.5 us", "4KiB" or "2.00× slower" as a number.
function quantity(text) {
  const [, number, prefix, unit] = text.match(/^([\d.]+) ?(Ki|Mi|Gi|Ti|[kMGT]|[num](?=s))?(\S*)/) ?? [];
  const powers = { n: -3, u: -2, m: -1, k: 1, K: 1, M: 2, G: 3, T: 4 };
  const value = number * (prefix?.endsWith("i") ? 1024 : 1000) ** (powers[prefix?.[0]] ?? 0);
  return unit === "×" && text.endsWith("slower") ? 1 / value : value;
}

// Returns a function that says whether a case meets one condition.
function test([name, value]) {
  if (name !== "search") return ({ axes }) => axes.get(name) === value;
  const whole = (word) => new RegExp(`(?<!\\w)${word.replace(/[^\w\s]/g, "\\$&")}(?!\\w)`, "i");
  const words = value.split(/\s+/).filter(Boolean).map(whole);
  return (one) => words.every((word) => word.test(one.words));
}

function writeOutcomes(cell) {
  const own = casesOf(cell.dataset.outcomes).filter((n) => shown[n]).map((n) => cases[n]);
  const counts = new Map();
  for (const { axes } of own) counts.set(axes.get("outcome"), 1 + (counts.get(axes.get("outcome")) ?? 0));
  const [kind, sign] = own.some((one) => one.is_bad) ? ["bad", "✕"] : counts.has("measured") ? ["good", "✓"] : ["idle", "–"];
  const [best] = own.flatMap((one) => one.bandwidth ?? []).sort((a, b) => quantity(b) - quantity(a));
  const tally = [...counts].map(([outcome, count]) => `${count} ${outcome}`).join(", ");
  cell.className = own.length ? kind : "";
  cell.innerText = own.length ? `${sign} ${tally}${best ? `\nup to ${best}` : ""}` : "";
}

if (form) {
  const fields = [...form.querySelectorAll("select, input")];
  const marked = [...document.querySelectorAll("[data-cases]")].map((element) => [element, casesOf(element.dataset.cases)]);
  const groups = [...document.querySelectorAll(".group:not([data-cases])")].map((group) => [
    group,
    [...new Set([...group.querySelectorAll("[data-cases]")].flatMap((one) => casesOf(one.dataset.cases)))],
  ]);

  const filter = (conditions) => {
    const tests = conditions.map(test);
    shown = cases.map((one) => tests.every((passes) => passes(one)));
    for (const [element, own] of [...marked, ...groups]) element.classList.toggle("off", !own.some((n) => shown[n]));
    document.querySelectorAll("[data-outcomes]").forEach(writeOutcomes);
    form.querySelector("output").value = `${shown.filter(Boolean).length} of ${cases.length} cases`;
    const unknown = conditions.filter(([name], index) => name !== "search" && !cases.some(tests[index]));
    const note = document.getElementById("unknown");
    note.hidden = !unknown.length;
    note.textContent = `The address asks for ${unknown.map((one) => one.join("=")).join(" and ")}, which no case here has.`;
  };

  // The choice is kept in the address, so that a link shows the same view.
  const follow = () => {
    const wanted = new URLSearchParams(location.hash.slice(1));
    for (const field of fields) field.value = wanted.get(field.name) ?? "";
    filter([...wanted].filter(([, value]) => value));
  };
  form.addEventListener("input", () => {
    const chosen = fields.filter((field) => field.value).map((field) => [field.name, field.value]);
    history.replaceState(null, "", "#" + new URLSearchParams(chosen));
    filter(chosen);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", follow);
  form.hidden = false;
  follow();
}
