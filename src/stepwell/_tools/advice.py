"""The sentences that tell a model what to do about a failed call. A person is shown the failure without them."""

CHECK_FIRST = "Check before repeating it."
DO_NOT_REPEAT = "Do not repeat it."
GO_ON_WITHOUT = "Do not call it again; go on without it, or tell the user."
NOT_NOW = "Do not repeat it now: use another tool, or tell the user that it is unavailable."
CHANGE_IT = "The same call would fail again: change the arguments, use another tool, or tell the user."
FIT_THE_SCHEMA = "Call it again with arguments that fit"


def without_advice(text: str) -> str:
    for sentence in (CHECK_FIRST, DO_NOT_REPEAT, GO_ON_WITHOUT, NOT_NOW, CHANGE_IT):
        text = text.replace(f" {sentence}", "")
    # The schema follows this one.
    return text.partition(f" {FIT_THE_SCHEMA} ")[0].removeprefix("Error: ")
