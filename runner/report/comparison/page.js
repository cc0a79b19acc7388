// Clicking a column's name sorts by it: numbers by value, text as text, and empty cells last.
for (const head of document.querySelectorAll(".sortable thead th")) {
    head.addEventListener("click", () => {
        const table = head.closest("table");
        const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
        for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
        head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
        const value = (row) => {
            const cell = row.cells[head.cellIndex];
            return cell.dataset.value ?? cell.textContent;
        };
        const order = (a, b) => {
            if (!a || !b) return !a - !b;
            return sign * (isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
        };
        const body = table.tBodies[0];
        body.append(...[...body.rows].sort((a, b) => order(value(a), value(b))));
    });
}
