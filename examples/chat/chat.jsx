import { useStream } from "@langchain/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import "./chat.css";

const SUGGESTIONS = ["What can you do?", "Where is order 7?", "Refund order 5"];

function Chat() {
  // The address holds the thread's id, so a reload finds the conversation again.
  const [threadId, setThreadId] = useState(new URLSearchParams(location.search).get("thread"));
  const [draft, setDraft] = useState("");
  const stream = useStream({
    apiUrl: location.origin,
    assistantId: "shop",
    threadId,
    onThreadId(id) {
      history.replaceState(null, "", `?thread=${id}`);
      setThreadId(id);
    },
    maxReconnectAttempts: 60,
  });
  const { messages, interrupt, isLoading, error } = stream;
  const results = new Map(messages.filter((one) => one.type === "tool").map((one) => [one.tool_call_id, one]));
  // The hook keeps an interrupt that was answered elsewhere, such as in the console.
  const waits = interrupt?.value.action_requests && !isLoading && messages.at(-1)?.tool_calls?.length > 0;

  function send(text) {
    setDraft("");
    stream.submit({ messages: [{ type: "human", content: text }] });
  }

  // A refusal also shows in `stream.error`.
  const decide = (approved) => stream.respond(approved, { interruptId: interrupt.id }).catch(() => {});

  return (
    <>
      <header>
        <h1>Shop assistant</h1>
        <a href=".">New chat</a>
      </header>
      <main>
        <div role="log" aria-busy={isLoading}>
          {!threadId && (
            <section className="welcome">
              <h2>How can I help?</h2>
              {SUGGESTIONS.map((text) => (
                <button key={text} onClick={() => send(text)}>{text}</button>
              ))}
            </section>
          )}
          {messages.map((one) => one.type !== "tool" && <Message key={one.id} message={one} results={results} />)}
          {waits && <Approval calls={interrupt.value.action_requests} decide={decide} />}
          {error && <p role="alert">{error.message}</p>}
        </div>
      </main>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (draft.trim() && !isLoading) send(draft.trim());
        }}
      >
        <input
          aria-label="Message"
          placeholder="Ask about an order"
          autoFocus
          value={draft}
          onChange={(event) => setDraft(event.target.value)}
        />
        {isLoading ? (
          <button key="stop" type="button" onClick={() => stop(stream)}>Stop</button>
        ) : (
          <button key="send" className="primary" disabled={!draft.trim()}>Send</button>
        )}
      </form>
    </>
  );
}

// `stream.stop()` cancels only a run that this page has submitted, and not one that it has resumed or rejoined.
async function stop({ client, threadId, stop }) {
  await stop();
  for (const run of await client.runs.list(threadId, { limit: 1 })) {
    if (run.status === "running") await client.runs.cancel(threadId, run.run_id);
  }
}

function Message({ message, results }) {
  return (
    <>
      {message.text && <p className={`message ${message.type}`}>{message.text}</p>}
      {message.tool_calls?.map((call) => (
        <p key={call.id} className={`call ${results.has(call.id) ? results.get(call.id).status : "open"}`}>
          <Call {...call} />
        </p>
      ))}
    </>
  );
}

function Call({ name, args }) {
  const shown = Object.entries(args).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  return <code>{`${name}(${shown.join(", ")})`}</code>;
}

function Approval({ calls, decide }) {
  return (
    <section className="approval" aria-label="Approval">
      <h2>This needs your approval</h2>
      {calls.map((call, index) => (
        <p key={index}><Call {...call} /></p>
      ))}
      <button className="primary" onClick={() => decide(true)}>Approve</button>
      <button onClick={() => decide(false)}>Reject</button>
    </section>
  );
}

createRoot(document.getElementById("chat")).render(<Chat />);
