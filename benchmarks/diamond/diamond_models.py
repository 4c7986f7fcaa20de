import json

from stepwell.testing import ScriptedChatModel

NEEDS = {1: [], 2: [1], 3: [1], 4: [2, 3]}
PLAN = json.dumps([{"id": id, "worker": "slow", "task": "Work.", "depends_on": needs} for id, needs in NEEDS.items()])

planner = ScriptedChatModel(lambda messages: PLAN if "Workers:" in messages[0].text else "Done.")
slow = ScriptedChatModel(["Done."], delay=1)
