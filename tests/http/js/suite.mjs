// LangGraph's JavaScript SDK and its React hook, with their defaults. test_javascript.py runs this.
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { Client } from "@langchain/langgraph-sdk";
import { useStream } from "@langchain/langgraph-sdk/react";
import React from "react";
import renderer from "react-test-renderer";

const [apiUrl, otherUrl] = process.env.API_URLS.split(" ");
const apiKey = process.env.KEY;
const client = new Client({ apiUrl, apiKey });
const say = (content) => ({ messages: [{ type: "human", content }] });
const texts = (messages) => messages.map((message) => message.content);

const stored = new Map();
globalThis.window = {
  sessionStorage: {
    getItem: (key) => stored.get(key) ?? null,
    setItem: (key, value) => stored.set(key, value),
    removeItem: (key) => stored.delete(key),
  },
};

function makeGate() {
  const gate = join(mkdtempSync("gate-"), "open");
  return { config: { configurable: { gate: join(process.cwd(), gate) } }, open: () => writeFileSync(gate, "") };
}

async function until(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await pause(10)) {
    assert(Date.now() < deadline, `still false: ${condition}`);
  }
}

// A component that reads what a chat window would, with an end user's key.
async function mount(options = {}) {
  const page = {};
  function Chat() {
    const onThreadId = (id) => (page.thread = id);
    const stream = useStream({ apiUrl, apiKey: process.env.USER_KEY, assistantId: "chat", onThreadId, ...options });
    Object.assign(page, { stream, ...stream, texts: texts(stream.messages) });
    return null;
  }
  const tree = renderer.create(React.createElement(Chat));
  page.close = () => tree.unmount();
  page.shows = (...wanted) =>
    until(() => {
      assert.ifError(page.error);
      return JSON.stringify(page.texts) === JSON.stringify(wanted);
    });
  page.idle = () => until(() => page.stream && !page.isLoading && !page.isThreadLoading);
  await until(() => page.stream);
  return page;
}

test("the client covers assistants, threads, runs and the store", async () => {
  const { thread_id: thread } = await client.threads.create({ metadata: { topic: "js" } });
  const asked = await client.runs.wait(thread, "flow", { input: { mode: "ask" } });
  const run = await client.runs.create(thread, "flow", { command: { resume: "yes" } });
  await client.store.putItem(["js"], "k", { n: 1 });

  assert.deepEqual(asked.__interrupt__[0].value, { sure: "?" });
  assert.deepEqual((await client.runs.join(thread, run.run_id)).log, ["first", "yes"]);
  assert.deepEqual((await client.runs.list(thread, { select: ["status"] }))[0], { status: "success" });
  assert.equal((await client.threads.search({ metadata: { topic: "js" } }))[0].thread_id, thread);
  assert.equal((await client.threads.getHistory(thread)).length, 5);
  assert.equal((await client.assistants.search({ graphId: "flow" }))[0].name, "flow");
  assert.deepEqual((await client.store.searchItems(["js"])).items[0].value, { n: 1 });
  assert.equal(await client.store.getItem(["js"], "missing"), null);
  await assert.rejects(client.runs.wait(null, "flow", { input: { mode: "fail" } }), /ValueError: it broke/);
  await assert.rejects(client.threads.create({ ttl: -5 }), /ttl.ttl: it should be greater than 0/);
  await client.threads.delete(thread);
});

test("a stream that is cut goes on through another scheduler", async () => {
  let target = apiUrl;
  const sockets = [];
  const balancer = net.createServer((near) => {
    const far = net.connect(new URL(target).port, "127.0.0.1");
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) sockets.push(socket.on("error", () => {}));
  });
  await once(balancer.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.splice(0).forEach((socket) => socket.destroy());
  const through = new Client({ apiUrl: `http://127.0.0.1:${balancer.address().port}`, apiKey });
  const { config, open } = makeGate();
  const parts = [];
  let reconnections = 0;
  const options = { input: say("hello"), config, streamMode: ["messages-tuple", "values"], reconnectDelayMs: () => 10 };

  for await (const part of through.runs.stream(null, "chat", { ...options, onReconnect: () => open(reconnections++) })) {
    parts.push(part);
    if (part.event === "messages" && target === apiUrl) cut((target = otherUrl));
  }
  cut(balancer.close());

  const whole = [];
  for await (const part of client.runs.joinStream(null, parts[0].data.run_id)) whole.push(part);
  assert(reconnections > 0);
  assert.deepEqual(parts, whole);
  assert.equal(parts.filter((part) => part.event === "messages").map((part) => part.data[0].content).join(""), "one two three");
});

test("a thread's stream has its runs' modes, and is rejoined on another scheduler", async () => {
  const { thread_id: thread } = await client.threads.create();
  const streamMode = ["tools", "tasks", "checkpoints", "debug", "events"];
  const own = [];
  for await (const part of client.runs.stream(thread, "chat", { input: say("look up"), streamMode })) own.push(part);
  const readRun = async (reader, lastEventId) => {
    const parts = [];
    const stop = new AbortController();
    for await (const part of reader.threads.joinStream(thread, { lastEventId, streamMode: ["run_modes", "lifecycle"], signal: stop.signal })) {
      if (part.data.status === "run_done") break;
      parts.push(part);
    }
    stop.abort();
    return parts;
  };

  const whole = await readRun(client, "-");

  const bare = (parts) => parts.map(({ event, data }) => [event, data]);
  assert.deepEqual(bare(whole), bare(own.slice(0, -1)));
  assert.deepEqual(new Set(whole.map((part) => part.event)), new Set(["metadata", ...streamMode]));
  assert.deepEqual(await readRun(new Client({ apiUrl: otherUrl, apiKey }), whole[4].id), whole.slice(5));
});

test("useStream shows tokens as they come, then an interrupt and an approval, and answers them", async () => {
  const page = await mount();
  const { config, open } = makeGate();
  const first = page.submit(say("hello"), { config });
  await page.shows("hello", "one ");
  open();
  await first;
  await page.shows("hello", "one two three");

  await page.submit(say("ask sure?"));
  await until(() => page.interrupt?.value === "sure?");
  await page.submit(undefined, { command: { resume: "yes" } });
  await page.shows("hello", "one two three", "ask sure?", "", "heard yes", "heard yes");
  assert.equal(page.interrupt, undefined);

  await page.submit(say("pay 1"));
  const reloaded = await mount({ threadId: page.thread, apiKey });
  await until(() => reloaded.interrupt?.value.actionRequests[0].name === "pay");
  const editedAction = { name: "pay", args: { what: "2" } };
  await reloaded.submit(undefined, { command: { resume: { decisions: [{ type: "edit", editedAction }] } } });
  await until(() => reloaded.texts.at(-1) === "paid 2");
});

test("useStream's stop cancels the run, and the next message works", async () => {
  const page = await mount();
  page.submit(say("hello"), { config: makeGate().config });
  await page.shows("hello", "one ");

  await page.stop();
  await until(async () => (await client.runs.list(page.thread))[0].status === "interrupted");
  await page.submit(say("again"));

  await page.shows("hello", "again", "one two three");
});

test("useStream rejoins a run after a reload", async () => {
  const { config, open } = makeGate();
  const page = await mount({ reconnectOnMount: true });
  page.submit(say("hello"), { config });
  await page.shows("hello", "one ");
  page.close();

  const reloaded = await mount({ reconnectOnMount: true, threadId: page.thread });
  await reloaded.shows("hello", "one ");
  open();

  await reloaded.shows("hello", "one two three");
});

test("useStream edits a message, and switches between the branches", async () => {
  const page = await mount({ fetchStateHistory: { limit: 50 } });
  await page.submit(say("hello"));
  await page.submit(say("first try"));
  await page.shows("hello", "one two three", "first try", "one two three");
  await page.idle();

  const checkpoint = page.getMessagesMetadata(page.messages[2]).firstSeenState.parent_checkpoint;
  await page.submit(say("second try"), { checkpoint });
  await page.shows("hello", "one two three", "second try", "one two three");
  await page.idle();

  const { branch, branchOptions } = page.getMessagesMetadata(page.messages[2]);
  assert.equal(branchOptions.length, 2);
  page.setBranch(branchOptions.find((option) => option !== branch));
  await page.shows("hello", "one two three", "first try", "one two three");
});

test("useStream goes on past an open call and regenerates, as Agent Chat UI has it do", async () => {
  const page = await mount({ fetchStateHistory: true });
  const options = { streamMode: ["values"], streamSubgraphs: true, streamResumable: true };
  await page.submit(say("ask sure?"), options);
  await until(() => page.interrupt?.value === "sure?");
  await page.idle();

  const [{ id, name }] = page.messages.at(-1).tool_calls;
  const placeholder = { type: "tool", id: "do-not-render-1", tool_call_id: id, name, content: "Handled." };
  const next = { id: "next", type: "human", content: [{ type: "text", text: "hello" }] };
  await page.submit({ messages: [...page.messages, placeholder, next], context: undefined }, options);
  await until(() => assert.ifError(page.error) ?? page.texts.at(-1) === "one two three");
  await page.idle();
  assert.deepEqual(page.messages.map((message) => message.type), ["human", "ai", "tool", "human", "ai"]);
  assert.match(page.texts[2], /^Not run/);

  const reply = page.messages.at(-1);
  await page.submit(undefined, { ...options, checkpoint: page.getMessagesMetadata(reply).firstSeenState.parent_checkpoint });
  await until(() => assert.ifError(page.error) ?? (page.messages.length === 5 && page.messages.at(-1).id !== reply.id));
});
