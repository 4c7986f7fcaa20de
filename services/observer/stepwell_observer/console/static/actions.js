// Sends each form[data-action] without leaving the page, so that a failure keeps what was typed, and shows the page
// behind each a[data-dialog] as a dialog.
//
// After a success, the form gets an "acted" event, whose detail is the server's Done. Unless a listener prevents its
// default, the page is loaded again.

import { fetchPage } from "./live.js";

const UNSURE = "The console did not answer. It may or may not have been done. It is safe to press the same button again.";
const CONTROLS = "[data-action] button, [data-dialog], dialog a";
const drafts = new Map();

document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || !event.target.matches("[data-action]")) return;
  event.preventDefault();
  send(event.target, event.submitter);
});

document.addEventListener("click", (event) => {
  const control = event.target.closest(CONTROLS);
  if (!control) return;
  // The second click of a pair could land on whatever the first has put under the pointer.
  if (event.detail > 1) return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (control.matches("[data-dialog]")) {
    event.preventDefault();
    open(control);
  } else if (control.matches("[data-close]")) {
    event.preventDefault();
    control.closest("dialog").close();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  if (event.repeat && event.target.matches(`${CONTROLS}, [data-action] input`)) event.preventDefault();
  else if ((event.ctrlKey || event.metaKey) && event.target.matches("[data-action] textarea")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});

export async function send(form, button) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form, button));
  // A field named "action" would hide the form's own property.
  const reply = await post(button?.getAttribute("formaction") ?? form.getAttribute("action"), body);
  const outcome = form.querySelector(".outcome");
  outcome.replaceChildren();
  if (reply.problem) {
    // A refresh may have taken the form away in the meantime.
    if (form.isConnected && !form.matches(".instant")) {
      outcome.append(notice(reply.problem, "bad"));
      outcome.scrollIntoView({ block: "nearest" });
    } else toast(reply.problem, "bad");
  } else if (form.dispatchEvent(new CustomEvent("acted", { detail: reply, bubbles: true, cancelable: true }))) {
    sessionStorage.setItem("done", reply.message);
    if (reply.leaves || form.closest("main > .question")) location.assign(reply.location);
    else location.reload();
    return;
  } else {
    const once = form.elements.namedItem("once");
    if (once) once.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    form.closest("dialog")?.close();
  }
  form.ariaBusy = null;
}

export async function post(url, body) {
  try {
    const response = await fetch(url, { method: "POST", body, headers: { Accept: "application/json" } });
    const reply = await response.json();
    return reply.problem || reply.location ? reply : { problem: UNSURE };
  } catch {
    return { problem: UNSURE };
  }
}

async function open(link) {
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  const { response, page } = await fetchPage(link.href).catch(() => ({}));
  link.ariaBusy = null;
  const question = page?.getElementById("question");
  if (response?.status === 401) return location.assign(link.href);
  if (!question) return toast(page?.getElementById("cause")?.textContent ?? "The console did not answer.", "bad");
  document.querySelector("dialog.asking")?.remove();
  const dialog = Object.assign(document.createElement("dialog"), { className: "asking" });
  dialog.setAttribute("aria-labelledby", "question-title");
  dialog.append(question);
  restoreDraft(link.href, dialog);
  dialog.addEventListener("close", () => {
    dialog.remove();
    // The link may be in a menu that has closed, or have been replaced by a refresh.
    const opener = link.isConnected ? link : [...document.links].find(({ href }) => href === link.href);
    (opener?.closest(".menu")?.querySelector("summary") ?? opener)?.focus();
  });
  document.body.append(dialog);
  dialog.showModal();
  (dialog.querySelector("[autofocus]") ?? dialog.querySelector("textarea, select, input:not([type=hidden])"))?.focus();
}

/** What was typed in a dialog is there again when it reopens, unless the server now has another value for that field. */
function restoreDraft(href, dialog) {
  const fields = [...dialog.querySelectorAll("textarea, input:not([type])")];
  for (const field of fields) {
    const before = drafts.get(href)?.find(({ name }) => name === field.name);
    if (before?.defaultValue === field.defaultValue) field.value = before.value;
  }
  drafts.set(href, fields);
  dialog.addEventListener("acted", () => drafts.delete(href));
}

export function notice(text, tone) {
  const role = tone === "bad" ? "alert" : "status";
  return Object.assign(document.createElement("p"), { className: `notice ${tone}`, role, textContent: text });
}

export function toast(text, tone = "good") {
  document.getElementById("toast")?.remove();
  const shown = Object.assign(notice(text, tone), { id: "toast" });
  const close = Object.assign(document.createElement("button"), { className: "quiet", textContent: "Dismiss" });
  close.addEventListener("click", () => shown.remove());
  shown.append(close);
  document.body.append(shown);
  if (tone === "good") setTimeout(() => shown.remove(), 8000);
}

function tellWhatWasDone() {
  // A page that comes back from the browser's history is as it was left, in the middle of its action.
  for (const form of document.querySelectorAll("[data-action][aria-busy]")) {
    form.ariaBusy = null;
    form.closest("dialog")?.close();
  }
  const message = sessionStorage.getItem("done");
  sessionStorage.removeItem("done");
  if (message) toast(message);
}

addEventListener("pageshow", tellWhatWasDone);
