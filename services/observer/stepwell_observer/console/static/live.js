// Fetches the page again while its <main> has data-refresh, and patches each element that has data-live.

/** Each node's markup as the server sent it, so that what the visitor has opened or typed counts as no change. */
const sent = new WeakMap();

export async function fetchPage(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page };
}

export async function keepFresh() {
  const main = document.querySelector("main");
  for (const node of main.querySelectorAll("[data-live] > *")) sent.set(node, node.outerHTML);
  let seconds = Number(main.dataset.refresh);
  let took = 0;
  while (seconds) {
    // A slow page is asked for less often.
    await new Promise((resolve) => setTimeout(resolve, Math.max(seconds * 1000, 4 * took)));
    if (document.hidden || document.getElementById("live")?.checked === false) continue;
    const start = performance.now();
    seconds = (await refresh(main)) ?? seconds;
    took = Math.min(performance.now() - start, 5000);
  }
}

async function refresh(main) {
  let response, page;
  try {
    ({ response, page } = await fetchPage(location.href, { headers: { "X-Refresh": "1" } }));
  } catch {
    return warn("Cannot reach the console.");
  }
  if (main.querySelector("[data-error]")) {
    if (response.status !== 503) location.replace(location.href.split("#")[0]);
    return;
  }
  if (response.status === 401) return warn("You are signed out. Reload the page to sign in.");
  if (!response.ok) return warn(page.getElementById("cause")?.textContent ?? "The console answered with an error.");
  warn("");
  const focused = document.activeElement;
  for (const region of main.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) (region.dataset.live === "append" ? append : patch)(region, fresh);
  }
  if (document.activeElement !== focused) successorOf(focused)?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("refreshed"));
  return Number(page.querySelector("main").dataset.refresh ?? 0);
}

function successorOf(node) {
  if (node.isConnected) return node;
  return document.getElementById(node.id) ?? [...document.links].find((link) => link.href === node.href);
}

function warn(cause) {
  const banner = document.getElementById("stale");
  banner.hidden = !cause;
  banner.textContent = cause && `This page may be out of date. ${cause}`;
}

/** For forms. None moves or is replaced, or a click that is meant for one could land on another. */
function append(region, fresh) {
  const arrivals = new Map([...fresh.children].map((node) => [node.id, node]));
  for (const node of region.children) {
    const gone = !arrivals.delete(node.id);
    node.toggleAttribute("data-gone", gone);
    node.querySelector("fieldset").inert = gone;
  }
  region.append(...arrivals.values());
}

function patch(region, fresh) {
  const selection = getSelection();
  if (!selection.isCollapsed && region.contains(selection.anchorNode)) return;
  const keyOf = (node) => sent.get(node) ?? node.outerHTML;
  const old = new Map([...region.children].map((node) => [keyOf(node), node]));
  const wanted = [...fresh.children].map((node) => {
    const key = keyOf(node);
    const kept = old.get(key) ?? node;
    old.delete(key);
    sent.set(kept, key);
    return kept;
  });
  arrange(region, wanted);
}

/** Makes these the region's children, and moves none that is in its place, which would lose its focus. */
export function arrange(region, wanted) {
  const staying = new Set(wanted);
  for (const node of [...region.children]) if (!staying.has(node)) node.remove();
  let next = region.firstElementChild;
  for (const node of wanted) {
    if (node === next) next = next.nextElementSibling;
    else region.insertBefore(node, next);
  }
}
