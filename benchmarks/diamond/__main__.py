import time
from pathlib import Path
from statistics import median

from stepwell.testing import Deployment

with Deployment(Path(__file__).with_name("stepwell.toml")) as stepwell:
    seconds = []
    for _ in range(5):
        start = time.monotonic()
        run = stepwell.client.submit("diamond", {"messages": ["Go."]}).wait(60)
        seconds.append(time.monotonic() - start)
        if run.state != "SUCCEEDED" or run.output["degraded"]:
            raise SystemExit(f"the plan did not finish: {run}")
print(f"median {median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f} s")
