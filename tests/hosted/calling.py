"""Calls a catalog's tools as the gateway does."""

import json
from pathlib import Path

import psutil
import pytest

from stepwell.tools import ToolContext, ToolError

PROJECT = Path(__file__).parent / "project"


class Tools:
    def __init__(self, catalog, close):
        self.catalog = catalog
        self.close = close

    async def all(self, tenant="acme"):
        return await self.catalog.tools(tenant)

    async def effects(self):
        return {name: tool.policy.effect for name, tool in (await self.all()).items()}

    async def schema(self, name):
        return json.loads((await self.all())[name].spec.input_schema_json)

    async def register(self, name, tenant="acme", **definition):
        return await self.catalog.register(tenant, name, json.dumps(definition))

    async def call(self, name, arguments=None, *, user="ann", secrets=None):
        context = ToolContext("acme", user, "support", "s1", "r1", "key-1", secrets or {})
        return await (await self.all())[name].call(arguments or {}, context)

    async def failure(self, name, arguments=None, **options):
        with pytest.raises(ToolError) as raised:
            await self.call(name, arguments, **options)
        return raised.value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kind_of(error):
    return "unknown" if error.unknown else "retryable" if error.retryable else "final"
