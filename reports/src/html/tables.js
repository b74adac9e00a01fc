// Sorts a table by the column whose heading is pressed. Empty cells stay at the end.
"use strict";
for (const heading of document.querySelectorAll("table:not(.grid) > thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.addEventListener("click", () => {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const [body] = heading.closest("table").tBodies;
    const words = new Intl.Collator("en", { numeric: true });
    const rows = [...body.rows].map((row) => {
      const text = row.cells[heading.cellIndex].textContent;
      return { row, text, value: quantity(text) };
    });
    const order = (a, b) => a.value - b.value || words.compare(a.text, b.text);
    rows.sort((a, b) => !a.text - !b.text || direction * order(a, b));
    body.replaceChildren(...rows.map(({ row }) => row));
  });
}
