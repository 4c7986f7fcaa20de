// The playground: it sends the form in place, and keeps the page's regions as the server's stream describes them.

import { toast } from "./actions.js";
import { arrange } from "./live.js";

const desk = document.getElementById("desk");
const form = desk.querySelector(".composer");
const log = document.getElementById("log");
const sent = document.getElementById("sent");
const message = document.getElementById("message");
const field = (name) => form.elements.namedItem(name);
const RETRY_MS = 1500;

let source, timer;
let cursor = "";
let actedAt = -Infinity;

function follow({ afresh = false } = {}) {
  source?.close();
  clearTimeout(timer);
  // A browser has few connections to one server, so a tab that is out of view holds none.
  if (document.hidden || !field("session").value) return;
  if (afresh) actedAt = performance.now();
  if (afresh && !cursor.includes("/")) cursor = "";
  const has = [...document.getElementById("said").children].slice(-150).map((node) => node.dataset.key).join(" ");
  const query = new URLSearchParams({ session: field("session").value, after: cursor, has });
  const own = new EventSource(`${desk.dataset.events}?${query}`);
  let cause = "";
  const again = (ms) => {
    own.close();
    timer = setTimeout(follow, ms);
  };
  own.addEventListener("frame", (event) => {
    cursor = event.lastEventId;
    warn((cause = ""));
    show(JSON.parse(event.data));
  });
  own.addEventListener("rest", (event) => {
    cursor = event.lastEventId;
    warn("");
    // A decision takes a moment to wake its run, so the page asks often at first.
    again(Math.min(JSON.parse(event.data).seconds * 1000, 50 + (performance.now() - actedAt) / 2));
  });
  own.addEventListener("trouble", (event) => warn((cause = JSON.parse(event.data))));
  own.addEventListener("error", () => {
    const refused = own.readyState === EventSource.CLOSED;
    warn(cause || (refused ? "No scheduler answers, or you are signed out." : "Cannot reach the console."));
    again(RETRY_MS);
  });
  source = own;
}

function warn(cause) {
  const banner = document.getElementById("stale");
  banner.hidden = !cause;
  banner.textContent = cause && `This page may be out of date, and is trying again. ${cause}`;
}

function show({ regions, state = "", steers }) {
  const focused = document.activeElement;
  const atEnd = [log, document.getElementById("steps")].filter((box) => isAtEnd(box));
  for (const [id, items] of Object.entries(regions)) {
    const region = document.getElementById(id);
    if (region) patch(region, items);
  }
  if (state !== desk.dataset.state) announce(state);
  desk.dataset.state = state;
  const isOver = !["queued", "running", "paused"].includes(state);
  if (isOver && !steers) sent.replaceChildren();
  offerNextStep();
  for (const box of atEnd) box.scrollTop = box.scrollHeight;
  if (regions.drawing) showRunningNode();
  if (!focused.isConnected) (message ?? log).focus({ preventScroll: true });
  document.dispatchEvent(new Event("refreshed"));
}

function isAtEnd(box, height = box.clientHeight) {
  return box.scrollHeight - box.scrollTop - height < 40;
}

/** An item that is still there keeps its element, and so whatever is typed, opened or selected in it. */
function patch(region, items) {
  const old = new Map([...region.children].map((node) => [node.dataset.key, node]));
  const wanted = items.map(([key, markup]) => old.get(key) ?? make(key, markup));
  const restWasOpen = region.querySelector(".rest")?.open;
  arrange(region, wanted);
  if (restWasOpen) region.querySelector(".rest")?.setAttribute("open", "");
}

function make(key, markup) {
  const node = Object.assign(document.createElement("div"), { innerHTML: markup });
  node.dataset.key = key;
  // The oldest message that waits has joined the conversation, perhaps as a guardrail rewrote it.
  if (node.querySelector(".message.user")) sent.firstElementChild?.remove();
  return node;
}

/** A screen reader is told when the run changes state, and is then read its answer. It is not read each token. */
function announce(state) {
  const answer = state === "succeeded" && [...log.querySelectorAll(".assistant .markdown")].at(-1)?.textContent;
  document.getElementById("news").textContent = state && `The run is ${state.replace("succeeded", "done")}. ${answer || ""}`;
}

function showRunningNode() {
  const drawing = document.getElementById("drawing");
  const node = drawing?.querySelector(".running:not(.subgraph) > rect")?.getBoundingClientRect();
  const box = drawing?.getBoundingClientRect();
  if (node && (node.top < box.top || node.bottom > box.bottom)) drawing.scrollTop += node.top - box.top - box.height / 2;
}

/** While a run is open, a message steers it. Where it cannot, it starts a run that waits its turn. */
function offerNextStep() {
  const isOpen = ["queued", "running", "paused"].includes(desk.dataset.state);
  const steers = isOpen && "steers" in desk.dataset;
  field("steer").value = steers ? "yes" : "";
  document.getElementById("send").textContent = steers ? "Steer" : isOpen ? "Queue" : message ? "Send" : "Run";
  if (!message) return;
  document.getElementById("input").disabled = steers;
  message.dataset.idle ??= message.placeholder;
  const hint = desk.dataset.state === "paused" ? "The run is paused. A message here waits until it goes on" : steers && "Add to what the agent is working on";
  message.placeholder = hint || message.dataset.idle;
}

// What was filled in outlasts a reload, and a new session with the same agent, but not the tab.
const memory = `playground ${field("assistant")?.value ?? field("agent").value}`;
const settings = [...form.querySelectorAll(".settings [name], #message")];

function remember() {
  const filled = settings.filter((control) => control.value !== (control.defaultValue ?? ""));
  sessionStorage.setItem(memory, JSON.stringify(Object.fromEntries(filled.map(({ name, value }) => [name, value]))));
  for (const fold of form.querySelectorAll(".folds > details")) {
    fold.toggleAttribute("data-filled", settings.some((control) => control.value && fold.contains(control)));
  }
}

function recall() {
  const kept = JSON.parse(sessionStorage.getItem(memory) ?? "{}");
  for (const control of settings) {
    if (!control.value && control.name in kept) control.value = kept[control.name];
    if (control.value) control.closest(".raw")?.setAttribute("open", "");
  }
  remember();
}

let sending = "";
let usersBefore = 0;

function onSent({ location, data }) {
  field("session").value = data.session;
  history.replaceState(null, "", location);
  if (document.getElementById("send").textContent === "Queue") toast("It starts once the open run has ended.");
  if (sending.trim()) {
    // More may have been typed while it was on its way.
    if (message.value.startsWith(sending)) message.value = message.value.slice(sending.length);
    const isShown = [...log.querySelectorAll("#said .user .text")].slice(usersBefore).some((one) => one.textContent === sending);
    if (!isShown) sent.append(waiting(sending));
    remember();
  }
  log.scrollTop = log.scrollHeight;
}

function waiting(text) {
  const node = Object.assign(document.createElement("article"), { className: "message user" });
  node.append(
    Object.assign(document.createElement("header"), { textContent: "user" }),
    Object.assign(document.createElement("div"), { className: "text", dir: "auto", textContent: text }),
  );
  return node;
}

form.addEventListener("submit", () => {
  if (form.ariaBusy) return;
  sending = message?.value ?? "";
  usersBefore = log.querySelectorAll("#said .user").length;
});
form.addEventListener("input", remember);

// A default, such as a prompt, can be edited. Left as it was, it is not sent, so that an edit of the code takes effect.
for (const control of form.querySelectorAll("[data-default]")) {
  control.addEventListener("focus", () => (control.value ||= control.placeholder));
  control.addEventListener("blur", () => {
    if (control.value === control.placeholder) control.value = "";
    remember();
  });
}

message?.addEventListener("keydown", (event) => {
  const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
  // A phone's keyboard has no other way to break a line.
  if (event.key !== "Enter" || !isPlain || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  if (!event.repeat && message.value.trim()) form.requestSubmit();
});

document.addEventListener("acted", (event) => {
  if (event.detail.leaves) return;
  event.preventDefault();
  if (event.target === form) onSent(event.detail);
  // Nothing else on the page would show that a pause has been asked for.
  else if (event.target.getAttribute("action").endsWith("/pause")) toast(event.detail.message);
  follow({ afresh: true });
});

// The next card can take a decided one's place between the two clicks of a pair.
document.getElementById("inbox").addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
// A card of the inbox marks itself once it is decided.
new MutationObserver(() => follow({ afresh: true })).observe(document.getElementById("inbox"), {
  subtree: true,
  attributeFilter: ["data-decided"],
});
document.addEventListener("visibilitychange", () => follow());

// The form grows into the transcript's room, and must not cover its last lines.
let logHeight = 0;
new ResizeObserver(() => {
  if (isAtEnd(log, logHeight)) log.scrollTop = log.scrollHeight;
  logHeight = log.clientHeight;
}).observe(log);

recall();
offerNextStep();
log.scrollTop = log.scrollHeight;
follow();
