"""The steers of a recording."""

import json

from stepwell.v1 import recording_pb2 as pb
from stepwell_scheduler import plain
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.replay.differences import essence
from stepwell_scheduler.replay.tape import Tape
from stepwell_scheduler.runs.steering.inbox import Inbox, Steer


class RecordedInbox(Inbox):
    """Lets each steer be shown where the run showed it, and nowhere else."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape
        showings = [(tape.got(track), tape.asked(track)) for track in tape.unplayed([pb.EXCHANGE_KIND_STEER])]
        self.waiting = list({given["id"]: Steer(**given) for given, _ in showings}.values())
        self._places = {(given["id"], place) for given, place in showings}

    def may_show(self, steer: Steer, place: str) -> bool:
        return (steer.id, place) in self._places

    def has_reply(self, call: ModelCall) -> bool:
        asked = essence(json.loads(plain.to_json(call.input)))
        tracks = (one for one in self._tape.unplayed([pb.EXCHANGE_KIND_MODEL]) if one.exchange.node == call.step.node)
        return any(self._tape.asked(track) == asked for track in tracks)
