from stepwell import Event, EventKind
from stepwell._cli.transcript import Transcript


def event(kind, step="", text="", data=None):
    return Event(1, 1, 1, [], kind, "node", text, step, data, None, None)


def token(step, text):
    return event(EventKind.TOKEN, step, text)


def play(*events):
    transcript = Transcript()
    for one in events:
        transcript.take(one)
    transcript.close()
    return transcript


def test_parallel_replies_do_not_mix(capsys):
    end = event(EventKind.STEP, "a", data={"kind": "model"})
    play(token("a", "one "), token("b", "uno "), token("a", "two"), end, token("b", "dos"))

    assert capsys.readouterr().out == "one two\nuno dos\n"


def test_an_abandoned_reply_is_announced_and_one_not_yet_shown_is_dropped(capsys):
    reset = event(EventKind.RESET, data={"step_ids": ["a", "b"]})
    transcript = play(token("a", "cut"), token("b", "hidden"), reset, token("c", "whole"))
    out, err = capsys.readouterr()

    assert out == "cut\nwhole\n"
    assert "discard the reply" in err
    assert not transcript.has_shown("cut")
