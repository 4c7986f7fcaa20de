"""Shorthand for the runs of agents/drafts.py."""


def start(chat, *acts, agent="drafting", **options):
    return chat.submit(agent, {"acts": acts}, **options)


def paused(run, reason="INTERRUPT"):
    state = run.wait(60)
    assert (state.state, state.reason) == ("PAUSED", reason), state.error.traceback if state.error else state
    return run


def answer(chat, run):
    paused(run).resume(True)
    return chat.finish(run)


def tokens(run):
    return "".join(event.text for event in run.events() if event.kind == "TOKEN")


def standing(run):
    """Each reply that a watcher has, less those that were retracted."""
    texts = {}
    for event in run.events():
        if event.kind == "TOKEN":
            texts[event.step_id] = texts.get(event.step_id, "") + event.text
        elif event.kind == "RESET":
            texts = {id: text for id, text in texts.items() if id not in event.data["step_ids"]}
    return list(texts.values())


def replays(run):
    return [step.replayed for step in run.trace().steps if step.kind == "MODEL"]
