"""The chat example's model, which stops after three words while the file that HOLD names exists."""

import asyncio
import os
from pathlib import Path

from chat_script import script

from stepwell.testing import ScriptedChatModel


class Holding(ScriptedChatModel):
    async def _astream(self, *args, **options):
        words = 0
        async for chunk in super()._astream(*args, **options):
            while words == 3 and Path(os.environ["HOLD"]).exists():  # noqa: ASYNC110, ASYNC240
                await asyncio.sleep(0.02)
            words += 1
            yield chunk


model = Holding(script)
