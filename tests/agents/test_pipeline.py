import asyncio
import json

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from stepwell.agents import Route, create_pipeline
from stepwell.agents._audit import needs_model
from stepwell.errors import ConfigError
from stepwell.testing import ScriptedChatModel

PRICE = {"id": 1, "tool": "price", "arguments": {"order": 7}}
REFUND = {"id": 2, "tool": "refund", "arguments": {"cents": "${1.cents}"}}
SCHEMAS = {"price": {"type": "object", "required": ["cents"], "properties": {"cents": {"type": "integer"}}}}
PASS, FAIL = {"ok": True}, {"ok": False, "problem": "too dear"}
DEEP = '{"cents": 5, "more": ' + "[" * 300 + "]" * 300 + "}"
ASK = {"messages": ["Refund order 7."]}


class Shop:
    """Each list is the replies of a role or a tool, in order. Its last one repeats."""

    def __init__(self, **replies):
        defaults = {"Plan": [[PRICE, REFUND]], "Audit": [PASS], "Answer": ["Done."], "price": [{"cents": 5}]}
        self.replies = defaults | {"refund": ["paid"]} | replies
        self.asked = {name: [] for name in self.replies}

    def reply(self, name, request):
        self.asked[name].append(request)
        reply = self.replies[name][: len(self.asked[name])][-1]
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, str) else json.dumps(reply)

    def graph(self, *tools, **options):
        @tool
        def price(order: int):
            """Find a price."""
            return self.reply("price", order)

        @tool
        def refund(cents: int):
            """Pay back."""
            return self.reply("refund", cents)

        model = ScriptedChatModel(lambda messages: self.reply(messages[0].text.split()[0], messages[-1].text))
        options = {"reads": ["price"], "result_schemas": SCHEMAS} | options
        return (
            create_pipeline(model, [price, refund, *tools], **options)
            .compile(InMemorySaver())
            .with_config(thread_id="1")
        )

    async def run(self, *tools, **options):
        return await self.graph(*tools, **options).ainvoke(ASK)


async def test_results_feed_later_calls_and_the_answer():
    shop = Shop()
    output = await shop.run()

    assert ([message.text for message in output["messages"]], output["degraded"]) == (
        ["Refund order 7.", "Done."],
        False,
    )
    assert (shop.asked["refund"], len(shop.asked["Audit"])) == ([5], 1)
    assert [step["result"] for step in json.loads(shop.asked["Answer"][0])["results"]] == [{"cents": 5}, "paid"]


async def test_a_call_starts_when_its_own_dependencies_end():
    third_began = asyncio.Event()

    @tool
    async def step(number: int):
        """The first call ends only once the third, which follows the second, has begun."""
        if number == 3:
            third_began.set()
        await asyncio.wait_for(third_began.wait(), 30) if number == 1 else None

    plan = [{"tool": "step", "args": {"number": n}, "depends_on": [2] * (n == 3)} for n in (1, 2, 3)]

    assert [one["status"] for one in (await Shop(Plan=[plan]).run(step))["steps"]] == ["done"] * 3


async def test_an_interrupt_cuts_no_other_call_off():
    @tool
    async def confirm():
        """Ask a person."""
        return interrupt("Sure?")

    shop = Shop(Plan=[[{"id": 0, "tool": "confirm"}, PRICE, REFUND]])

    assert ((await shop.run(confirm))["__interrupt__"][0].value, shop.asked["refund"]) == ("Sure?", [5])


@pytest.mark.parametrize("malformed", [{"cents": "5"}, {}, "<html>", DEEP], ids=lambda value: str(value)[:20])
async def test_a_malformed_result_reaches_no_write_and_is_read_again(malformed):
    shop = Shop(price=[malformed, {"cents": 6}])
    output = await shop.run(audit_rate=0)

    assert (shop.asked["refund"], shop.asked["Audit"], output["replans"], output["degraded"]) == ([6], [], 1, False)
    assert "does not fit its schema" in shop.asked["Plan"][1]


async def test_numbers_that_a_checkpoint_cannot_hold_stay_text():
    shop = Shop(Plan=[[PRICE]], price=[{"cents": 2**62, "parcel": 10**21, "weight": float("nan")}])

    assert (await shop.run())["steps"][0]["result"] == {"cents": 2**62, "parcel": str(10**21), "weight": "NaN"}


@pytest.mark.parametrize(
    ("text", "kind", "result"),
    [("12E45", None, "12E45"), ("1.10", None, "1.10"), ("7", None, 7), ("7", "string", "7"), ("1.10", "number", 1.1)],
)
async def test_a_code_that_reads_as_a_number_keeps_its_digits(text, kind, result):
    output = await Shop(Plan=[[PRICE]], price=[text]).run(result_schemas={"price": {"type": kind}} if kind else {})

    assert output["steps"][0]["result"] == result


async def test_a_result_that_the_auditor_quotes_is_not_its_verdict():
    shop = Shop(Audit=[f'{json.dumps(FAIL)} The tool gave {{"ok": true, "cents": 5}}.', FAIL, PASS])

    assert ((await shop.run())["replans"], "both a pass and a failure" in shop.asked["Audit"][1]) == (1, True)


async def test_thinking_that_has_no_opening_tag_is_left_out():
    shop = Shop(Plan=[f'Perhaps {{"steps": [ no.</think>\n{json.dumps([PRICE])}'])

    assert ((await shop.run())["degraded"], shop.asked["price"]) == (False, [7])


async def test_a_replan_gets_the_result_of_a_finished_write():
    shop = Shop(Audit=[FAIL, PASS])
    output = await shop.run()

    assert (shop.asked["price"], shop.asked["refund"], output["steps"][1]["result"]) == ([7, 7], [5], "paid")
    assert "too dear" in shop.asked["Plan"][1]


@pytest.mark.parametrize("first", ["paid", TimeoutError("no answer")])
async def test_a_write_that_may_have_acted_is_not_repeated_with_other_arguments(first):
    shop = Shop(Audit=[FAIL, PASS], price=[{"cents": 5}, {"cents": 6}], refund=[first])
    output = await shop.run()

    assert (shop.asked["refund"], output["degraded"], len(output["writes"])) == ([5], True, 1)


async def test_a_write_that_was_refused_can_be_corrected():
    shop = Shop(Audit=[FAIL, PASS], price=[{"cents": 5}, {"cents": 6}], refund=[ValueError("too little"), "paid"])

    assert ((await shop.run())["degraded"], shop.asked["refund"]) == (False, [5, 6])


async def test_three_failed_replans_give_the_fallback_and_the_next_turn_starts_afresh():
    shop = Shop(Audit=[FAIL] * 4 + [PASS])
    graph = shop.graph(fallback_answer="Call us.")
    output = await graph.ainvoke(ASK)

    assert (output["messages"][-1].text, output["degraded"], output["problems"]) == ("Call us.", True, ["too dear"])
    assert (len(shop.asked["Plan"]), shop.asked["refund"], shop.asked["Answer"]) == (4, [5], [])
    assert ((await graph.ainvoke(ASK))["degraded"], shop.asked["refund"]) == (False, [5, 5])


@pytest.mark.parametrize(
    "replies", [{"Plan": ["No idea."]}, {"Audit": ["Hmm."]}, {"Plan": [[PRICE], []], "Audit": [FAIL]}]
)
async def test_a_model_that_gives_up_leads_to_the_fallback(replies):
    assert (await Shop(**replies).run())["degraded"]


async def test_a_wrong_plan_goes_back_for_correction():
    shop = Shop(Plan=[[REFUND], [PRICE, REFUND]])

    assert (await shop.run())["replans"] == 0
    assert "step 2 depends on 1, which is not in this plan" in shop.asked["Plan"][1]


async def test_a_sample_skips_sound_turns_but_no_turn_with_a_failed_call():
    sound, failing = Shop(), Shop(price=[LookupError("no such order")])
    await sound.run(audit_rate=1e-12)
    output = await failing.run(audit_rate=1e-12)

    assert (len(sound.asked["Audit"]), len(failing.asked["Audit"])) == (0, 1)
    assert [step["status"] for step in output["steps"]] == ["failed", "skipped"]
    assert "no such order" in failing.asked["Answer"][0]


def test_a_run_is_in_the_sample_or_not_however_often_its_audit_runs():
    def sample():
        draw = RunnableLambda(lambda _: needs_model([], 0.5, 0))
        return [draw.invoke(None, {"configurable": {"run_id": f"run {number}"}}) for number in range(40)]

    assert sample() == sample()
    assert 10 < sum(sample()) < 30


ROUTES = {"prices": Route(description="Prices.", tools=["price"]), "chat": Route(description="The rest.", tools=[])}


async def test_an_intent_limits_the_tools():
    shop = Shop(Choose=['Surely {"intent": "Prices"}'], Plan=[[PRICE, REFUND], [PRICE]])

    assert ((await shop.run(routes=ROUTES))["intent"], shop.asked["refund"]) == ("prices", [])
    assert "unknown tool 'refund'" in shop.asked["Plan"][1]


async def test_an_intent_with_no_tools_is_answered_without_a_plan():
    shop = Shop(Choose=["weather", '<think>Not {"intent": "prices"}.</think> Chat.'])

    assert ((await shop.run(routes=ROUTES))["messages"][-1].text, shop.asked["Plan"]) == ("Done.", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reads": ["prise"]}, "`reads` names 'prise'"),
        ({"result_schemas": {"price": {"type": "thing"}}}, "result_schemas.price is not a JSON Schema"),
        ({"audit_rate": 10}, "from 0 to 1"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Shop().graph(**options)
