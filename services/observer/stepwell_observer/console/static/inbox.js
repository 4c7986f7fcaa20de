// The inbox's cards: what a card shows is what it sends, and it stays in its place once it is decided.

import { notice, post } from "./actions.js";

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
  const reply = await post(card.getAttribute("action"), body);
  const decided = !reply.problem;
  card.toggleAttribute("data-decided", decided);
  controls.disabled = decided;
  // After a failure, the visitor may well load the page again.
  if (decided) sessionStorage.removeItem(card.id);
  else sessionStorage.setItem(card.id, card.querySelector(WORDS)?.value ?? "");
  const answer = card.querySelector(".answer");
  if (decided) answer.innerHTML = reply.data.notice;
  else answer.replaceChildren(notice(reply.problem, "bad"));
  // Not a button, or a key that is held down would press it.
  answer.firstElementChild.tabIndex = -1;
  if (document.activeElement === document.body || card.contains(document.activeElement)) {
    answer.firstElementChild.focus({ preventScroll: true });
  }
}
