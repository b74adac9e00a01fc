// Uses a page as a reader would, and leaves what it saw in the body for --dump-dom.
const seen = [];
const all = (selector) => [...document.querySelectorAll(selector)].filter(isShown);
const look = (when) => seen.push(`${when}: ${document.querySelector("output").value}, ${all("table:not(.grid) tr[data-cases]").length} rows`);
const choose = (name, value) => {
  const field = document.querySelector(`#filters [name="${name}"]`);
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
};
const outcomes = () => all("[data-outcomes]").map((cell) => cell.innerText.replace("\n", " ")).filter(Boolean);

look("linked");
seen.push(document.getElementById("unknown").textContent);
choose("transport", "ucx");
choose("op", "get");
seen.push(`outcomes: ${outcomes().join("; ")}`, `answers: ${all(".answer li").map((item) => item.innerHTML).join(" ")}`);
choose("transport", "");
choose("search", "CUDA:CUDA 2mib");
look("chosen");
seen.push(`address: ${location.hash}`);
choose("search", "emulation measured");
look("by path");
choose("search", "emula");
look("by a part of a word");
choose("search", "");

const chart = all("figure > svg")[0];
chart.scrollIntoView();
chart.dispatchEvent(new KeyboardEvent("keydown", { key: "End", bubbles: true }));
seen.push(`key: ${tip.hidden ? "hidden" : tip.textContent.replace(/[\d.]+ .s \(.*?\)/g, "TIME")}`);
const { x, y } = chart.querySelector(".mark").getBoundingClientRect();
chart.dispatchEvent(new MouseEvent("mousemove", { bubbles: true, clientX: x, clientY: y }));
seen.push(`pointer: ${tip.textContent.split("\n")[0]}`);
const saved = new DOMParser().parseFromString(decodeURIComponent(standalone(chart.parentNode).split(",")[1]), "image/svg+xml");
seen.push(`saved: ${[...saved.querySelectorAll("svg > text")].map((text) => text.textContent).join(" ")}`);

const heading = all("th button").find((button) => button.textContent === "bandwidth");
heading.click();
heading.click();
const speeds = [...heading.closest("table").tBodies[0].rows].map((row) => row.cells[heading.parentNode.cellIndex].textContent);
seen.push(`sorted: ${speeds[0].split(" ")[1]} to ${speeds.at(-1).split(" ")[1]}`);
seen.push(`fetched: ${performance.getEntriesByType("resource").length}`);
seen.push(`overflows: ${document.documentElement.scrollWidth > innerWidth}`);
asPng(standalone(chart.parentNode)).then((picture) => {
  document.body.textContent = [...seen, `picture: ${picture.slice(0, 14)}`].join("\n");
});
