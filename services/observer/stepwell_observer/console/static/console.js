import { decideInPlace } from "./inbox.js";
import { keepFresh } from "./live.js";
import { openStepsInPlace } from "./steps.js";

const root = document.documentElement;

document.getElementById("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Back at the system's own theme, the console follows the system again.
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) return;
  const onRow = event.target.matches("[data-row]");
  const move = { j: 1, k: -1 }[event.key] ?? (onRow && { ArrowDown: 1, ArrowUp: -1, End: 1e9, Home: -1e9 }[event.key]);
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("jump")?.focus();
  } else if (move) {
    event.preventDefault();
    const rows = [...document.querySelectorAll("[data-row]")].filter((row) => row.offsetParent);
    const from = rows.indexOf(onRow ? event.target : document.querySelector("[data-row][aria-current]"));
    const row = rows[Math.max(0, Math.min(from + move, rows.length - 1))];
    row?.focus();
    row?.dispatchEvent(new Event("reach", { bubbles: true }));
  }
});

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(except)) menu.open = false;
}
document.addEventListener("click", ({ target }) => closeMenus(target));
document.addEventListener("focusin", ({ target }) => closeMenus(target));
document.addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape") return;
  target.closest(".menu")?.querySelector("summary").focus();
  closeMenus(null);
});

// A search's address then holds only the filters that are set.
document.querySelector(".filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

function tellTimes() {
  for (const time of document.querySelectorAll("time[data-relative]")) {
    const seconds = (Date.parse(time.dateTime) - Date.now()) / 1000;
    const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
    const text = unit ? relative.format(Math.trunc(seconds / length), unit) : "now";
    if (time.textContent !== text) time.textContent = text;
  }
}

// On a phone a table has no head, and each cell says what it is.
function labelCells() {
  for (const table of document.querySelectorAll(".scroll > table:has(th.wide, th.figure):not(.stacked)")) {
    const labels = [...table.querySelectorAll("thead th")].map((head) => head.textContent.trim());
    table.classList.add("folded");
    for (const cell of table.querySelectorAll("td:is(.wide, .figure):not([colspan], [data-label])")) {
      cell.dataset.label = cell.querySelector("time") && !cell.matches(".wide") ? "" : labels[cell.cellIndex];
    }
  }
}

// First, since it must note the page as the server sent it.
keepFresh();
openStepsInPlace();
decideInPlace();
labelCells();
document.addEventListener("refreshed", labelCells);
tellTimes();
setInterval(tellTimes, 1000);
document.addEventListener("refreshed", tellTimes);
