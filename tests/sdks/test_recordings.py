"""`stepwell.testing.replay`, on a run that has called the providers' own SDKs."""

import json

import openai
import pytest

from stepwell.testing import replay
from tests.sdks.conftest import CONFIG
from tests.sdks.outcomes import FORMATS, REPLY, output
from tests.support.provider import HttpError


def test_a_recording_answers_each_sdk_in_its_own_format_and_no_provider_is_called(provider, clients, start):
    provider.answer(HttpError(403), REPLY)

    def work():
        with pytest.raises(openai.PermissionDeniedError):
            clients.ask("chat")
        replies = [json.dumps(clients.ask(api, streamed)) for api in FORMATS for streamed in (False, True)]
        return [REPLY.text in one and "the team" in one and "900" in one.replace("600", "900") for one in replies]

    handle = start(work)
    assert output(handle) == [True] * 8
    provider.reset()

    replayed = replay(handle.recording(), CONFIG)

    assert (replayed.divergence, replayed.error, replayed.calls, provider.received) == (None, None, 9, [])


def test_a_reply_whose_content_is_empty_is_not_replayed_as_null(provider, clients, start):
    provider.answer("")

    def work():
        reply = openai.OpenAI().chat.completions.create(
            model="gpt-5.4-mini", messages=[{"role": "user", "content": "Hi"}]
        )
        return repr(reply.choices[0].message.content)

    handle = start(work)
    assert output(handle) == "''"

    assert replay(handle.recording(), CONFIG).divergence is None
