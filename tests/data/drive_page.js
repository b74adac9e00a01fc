// Uses a page as a reader would, and leaves what it saw in the body for --dump-dom.
const seen = [];
const count = (selector) => [...document.querySelectorAll(selector)].filter((e) => !e.closest(".off")).length;
const look = (when) =>
  seen.push(`${when}: ${document.querySelector("output").value}, ${count("section")} sections, ${count("tr[data-cases]")} rows`);
const choose = (name, value) => {
  const field = document.querySelector(`#filters [name="${name}"]`);
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
};

look("linked");
choose("transport", "");
look("all");
choose("op", "get");
choose("search", "CUDA:CUDA 2mib");
look("chosen");
seen.push(`address: ${location.hash}`);

const mark = [...document.querySelectorAll("path.mark")].find((e) => !e.closest(".off"));
mark.dispatchEvent(new MouseEvent("mouseover", { bubbles: true }));
const shown = document.getElementById("tip");
seen.push(`tip: ${shown.hidden ? "hidden" : shown.textContent}`);
seen.push(`fetched: ${performance.getEntriesByType("resource").length}`);
seen.push(`overflows: ${document.documentElement.scrollWidth > innerWidth}`);
document.body.textContent = seen.join("\n");
