// The inbox's cards: what a card shows is what it sends, and it stays in its place once it is decided.

import { fetchPage } from "./live.js";

const WORDS = "[name=comment], [name=text]";

export function decideInPlace() {
  const inbox = document.getElementById("inbox");
  if (!inbox) return;
  for (const words of inbox.querySelectorAll(WORDS)) words.value ||= sessionStorage.getItem(words.form.id) ?? "";
  inbox.addEventListener("input", ({ target }) => target.name === "arguments" && showEdit(target));
  inbox.addEventListener("toggle", ({ target }) => showEdit(target.querySelector("textarea")), { capture: true });
  inbox.addEventListener("click", ({ target }) => target.matches(".discard") && discardEdit(target.form));
  inbox.addEventListener("submit", (event) => {
    event.preventDefault();
    send(event.target, event.submitter);
  });
  // Nobody can be aiming at a card while the tab is out of view.
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) for (const card of inbox.querySelectorAll("[data-decided], [data-gone]")) card.remove();
  });
}

function showEdit(editor) {
  editor.form.toggleAttribute("data-edited", editor.value !== editor.defaultValue);
  editor.form.querySelector(".draft").textContent = editor.value;
  // It grows with its text, so that none is scrolled out of sight.
  if (editor.scrollHeight > editor.clientHeight) editor.style.height = `${editor.scrollHeight + 2}px`;
}

function discardEdit(card) {
  const editor = card.elements.namedItem("arguments");
  editor.value = editor.defaultValue;
  showEdit(editor);
  card.querySelector("summary").focus();
}

async function send(card, button) {
  const body = new URLSearchParams(new FormData(card, button));
  const controls = card.querySelector("fieldset");
  controls.disabled = true;
  const notice = await answerTo(card.getAttribute("action"), body);
  const decided = notice.matches(".good");
  card.toggleAttribute("data-decided", decided);
  controls.disabled = decided;
  // After a failure, the visitor may well load the page again.
  if (decided) sessionStorage.removeItem(card.id);
  else sessionStorage.setItem(card.id, card.querySelector(WORDS)?.value ?? "");
  card.querySelector(".answer").replaceChildren(notice);
  // Not a button, or a key that is held down would press it.
  notice.tabIndex = -1;
  if (document.activeElement === document.body || card.contains(document.activeElement)) {
    notice.focus({ preventScroll: true });
  }
}

async function answerTo(url, body) {
  let cause = "The console did not answer.";
  try {
    const { response, page } = await fetchPage(url, { method: "POST", body });
    const notice = page.querySelector(".answer .notice, #question > .notice");
    if (notice) return notice;
    if (response.status === 401) return problem("You are signed out. Sign in in another tab, and reload this one.");
    cause = page.getElementById("cause")?.textContent ?? cause;
    if (response.status < 500) return problem(cause);
  } catch {
    // The request may have arrived all the same.
  }
  return problem(`${cause} Your decision may or may not be recorded. It is safe to press the same button again.`);
}

function problem(text) {
  return Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: text });
}
