"""Every class says what it is, and so does every part of the public API.

Ruff's D101 would not do: it passes over a module or a package whose name begins with an underscore.
"""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ["src", "services"]
PUBLIC_MODULES = ["stepwell", "stepwell.agents", "stepwell.errors", "stepwell.testing", "stepwell.tools"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_class_has_a_docstring(folder):
    files = [file for file in (ROOT / folder).rglob("*.py") if file.parent.name != "v1"]
    classes = [
        (f"{file.relative_to(ROOT)}:{node.lineno}", node)
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ClassDef)
    ]

    assert classes
    assert [place for place, node in classes if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_function_and_method_has_a_docstring(name):
    module = importlib.import_module(name)
    exported = {one: getattr(module, one) for one in module.__all__}
    methods = {
        f"{one}.{attribute}": member
        for one, value in exported.items()
        for base in getattr(value, "__mro__", ())
        for attribute, member in vars(base).items()
        if base.__module__.startswith("stepwell") and not attribute.startswith("_")
        if inspect.isfunction(member) or isinstance(member, property)
    }

    assert exported
    assert [one for one, value in (exported | methods).items() if not value.__doc__] == []
