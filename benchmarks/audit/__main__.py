import argparse
import os
from statistics import mean, quantiles

from benchmarks import audit

parser = argparse.ArgumentParser("python -m benchmarks.audit", description=audit.__doc__)
parser.add_argument("--runs", type=int, default=1000, help="for each audit")
parser.add_argument("--at-once", type=int, default=8)
parser.add_argument("--model-delay", type=float, default=0.1, help="seconds for each scripted reply")
parser.add_argument("--recall", type=float, default=0.9, help="the share of contradictions that the script notices")
options = parser.parse_args()
if options.runs < 2 or options.at_once < 1 or options.model_delay < 0 or not 0 <= options.recall <= 1:
    parser.error("--runs is at least 2, --at-once at least 1, --model-delay at least 0, and --recall from 0 to 1")

if name := os.environ.get("STEPWELL_MODEL"):
    print(f"The model is {name}.")
else:
    print(f"A scripted model takes {options.model_delay:g} s and notices {options.recall:.0%} of contradictions.")
    print("The rows `sampled` and `full` rest on that assumed share, and all times on that delay.")
print(f"{'audit':10}{'wrong':>8}{'degraded':>10}{'mean ms':>9}{'added':>7}{'p99 ms':>8}")
env = {"AUDIT_MODEL_DELAY": str(options.model_delay), "AUDIT_RECALL": str(options.recall)}
floor = None
for name, answers in audit.measure(options.runs, options.at_once, env).items():
    times = [1000 * answer.seconds for answer in answers]
    floor = floor or mean(times)
    wrong, degraded = mean(one.wrong for one in answers), mean(one.degraded for one in answers)
    p99 = quantiles(times, n=100, method="inclusive")[-1]
    print(f"{name:10}{wrong:8.1%}{degraded:10.1%}{mean(times):9.0f}{mean(times) - floor:+7.0f}{p99:8.0f}")
