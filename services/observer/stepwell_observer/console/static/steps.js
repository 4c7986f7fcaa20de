// Shows a step's detail beside the waterfall, without loading the run again.
import { fetchPage } from "./live.js";

export function openStepsInPlace() {
  const rows = document.getElementById("rows");
  const detail = document.getElementById("detail");
  if (!rows) return;
  let chosen = rows.querySelector("[aria-current]")?.id;
  let loading;

  // The waterfall is one stop for the Tab key, however many steps it has.
  function mark() {
    for (const row of rows.querySelectorAll("[data-step]")) {
      row.ariaCurrent = row.id === chosen ? "true" : null;
      row.tabIndex = row.id === chosen ? 0 : -1;
    }
  }

  async function show(url) {
    loading?.abort();
    const { signal } = (loading = new AbortController());
    detail.ariaBusy = "true";
    try {
      const { response, page } = await fetchPage(url, { signal });
      if (response.status === 401) return location.reload();
      detail.replaceChildren(...(page.getElementById("detail") ?? page.querySelector("main")).childNodes);
    } catch {
      if (signal.aborted) return;
      detail.replaceChildren("Cannot reach the console. Choose the step again to retry.");
    }
    detail.ariaBusy = null;
  }

  async function choose(row) {
    chosen = row.id;
    mark();
    history.replaceState(null, "", row.href.split("#")[0]);
    await show(row.dataset.step);
    detail.scrollTop = 0;
  }

  document.addEventListener("click", async (event) => {
    const link = event.target.closest("[data-step], [data-detail]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    await (link.dataset.step ? choose(link) : show(link.href));
    // On Enter, and where the detail is below the waterfall and so out of sight.
    if (!event.detail || detail.getBoundingClientRect().top > rows.getBoundingClientRect().top) detail.focus();
  });
  rows.addEventListener("reach", (event) => choose(event.target));
  detail.addEventListener("keydown", (event) => event.key === "Escape" && document.getElementById(chosen)?.focus());
  document.addEventListener("refreshed", () => {
    const first = !document.getElementById(chosen) && rows.querySelector("[aria-current]");
    first ? choose(first) : mark();
  });

  mark();
  const row = document.getElementById(chosen);
  if (row) rows.scrollTop = row.offsetTop - rows.clientHeight / 2;
}
