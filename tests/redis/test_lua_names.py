"""Lua scripts name keys and enum values, and the loader puts the literals in their place."""

import importlib
import re
from importlib import resources

import pytest

from stepwell._archive.keys import ArchiveKey
from stepwell._redis.scripts import fill_in_names, load_scripts
from stepwell_state.keys import Key

SERVICES = ["state", "toolgateway"]
_ENUM_FIELD_BESIDE_A_LITERAL = re.compile(
    r'\b(?:state|reason|stop|if_busy|per|effect|approval)\s*(?:[=~<>]?=|[<>]|or)\s*(?:\d|"\w)'
)


def test_a_name_becomes_the_value_that_is_stored():
    source = "f(RunState.PAUSED, RunReason.PARENT_FAILED, StopKind.UNSPECIFIED, ToolCallState.HELD, KEY.RUN)"

    assert fill_in_names(source, Key) == 'f(3, 13, 0, "held", "run:%s:%s")'


@pytest.mark.parametrize("name", ["RunState.PASUED", "RunState.paused", "RunStat.PAUSED", "StopKind.QUEUED", "KEY.RNU"])
def test_a_misspelt_name_is_refused(name):
    with pytest.raises(KeyError, match=name):
        fill_in_names(f"if run.state == {name} then return end", Key)


def test_comments_and_strings_are_left_alone():
    source = 'f("A.b -- ", IfBusy.REJECT) -- See Database.script.'

    assert fill_in_names(source, Key) == 'f("A.b -- ", 2) -- See Database.script.'


@pytest.mark.parametrize("service", SERVICES)
def test_every_name_in_a_services_scripts_exists(service):
    assert load_scripts(ArchiveKey, importlib.import_module(f"stepwell_{service}.keys").Key)


@pytest.mark.parametrize("service", SERVICES)
def test_no_script_gives_an_enum_field_a_literal(service):
    files = list((resources.files(f"stepwell_{service}") / "lua").rglob("*.lua"))
    lines = [line.partition("--")[0] for file in files for line in file.read_text().splitlines()]

    assert lines
    assert [line for line in lines if _ENUM_FIELD_BESIDE_A_LITERAL.search(line)] == []
