"""The supersteps with which a thread may be created."""

import json
from typing import Any

from stepwell.errors import InvalidArgument
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.http_api.run_options import CommandOptions


class _Update(Options):
    """What one node is taken to have returned: values, or a command."""

    values: Any = None
    command: CommandOptions | None = None
    as_node: str | None = None

    def as_message(self) -> pb.StateUpdate:
        update, values = pb.StateUpdate(as_node=self.as_node or ""), self.values
        # The SDK always sends `values`, and they give way to a command.
        if (command := self.command) and command.model_fields_set:
            if command.resume is not None:
                raise InvalidArgument("supersteps.updates.command.resume: a new thread has no interrupt; leave it out")
            values = None if command.update is None else dict(command.update)
            if len(values or ()) < len(command.update or ()):
                raise InvalidArgument("supersteps.updates.command.update writes one key twice; make two updates of it")
            for to in command.goto:
                if isinstance(to, str):
                    update.goto.add(node=to)
                else:
                    update.goto.add(node=to.node, input_json=json.dumps(to.input, ensure_ascii=False))
        update.values_json = json.dumps(values, ensure_ascii=False)
        return update


class SuperstepOptions(Options):
    """Updates that make one checkpoint."""

    updates: list[_Update]

    def as_message(self) -> pb.Superstep:
        return pb.Superstep(updates=[update.as_message() for update in self.updates])
