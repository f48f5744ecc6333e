"use strict";

// Cells without a value go last in either direction.
function compareCells(one, other, sign, isText) {
  const [a, b] = [one.dataset.value, other.dataset.value];
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return sign * (isText ? a.localeCompare(b, undefined, { numeric: true }) : a - b);
}

function sortBy(heading) {
  const opposite = { ascending: "descending", descending: "ascending" };
  const order = opposite[heading.getAttribute("aria-sort")] ?? heading.dataset.first ?? "ascending";
  for (const sibling of heading.parentElement.children) sibling.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const body = heading.closest("table").tBodies[0];
  const [column, sign] = [heading.cellIndex, order === "ascending" ? 1 : -1];
  const isText = heading.classList.contains("run");
  const rows = [...body.rows];
  body.append(...rows.sort((a, b) => compareCells(a.cells[column], b.cells[column], sign, isText)));
}

for (const heading of document.querySelectorAll("thead th:has(button)")) {
  heading.addEventListener("click", () => sortBy(heading));
}
