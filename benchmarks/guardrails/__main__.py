import time

from benchmarks.guardrails.evaluation import above, pick_threshold, score, tally
from stepwell_scheduler.policies.guardrails.minilm import MiniLM

model = MiniLM()
start = time.process_time()
cases = score(model)
milliseconds = 1000 * (time.process_time() - start) / len(cases)
threshold, test = pick_threshold(cases), [case for case in cases if case.held_out]
print(f"The threshold is {threshold}, from {len(cases) - len(test)} phrases. A phrase takes {milliseconds:.1f} ms.\n")

rows = {"Keywords": (test, lambda case: case.has_keyword), f"Semantic at {threshold}": (test, above(threshold))}
for topic in dict.fromkeys(case.topic for case in test):
    rows[f"Semantic, {topic.replace('_', ' ')}"] = [case for case in test if case.topic == topic], above(threshold)
rows |= {f"Semantic at {other}": (test, above(other)) for other in (0.4, 0.5, 0.6, 0.7)}

print("| Rule | Caught | False alarms |\n|---|---|---|")
for name, (some, matches) in rows.items():
    (caught, false_alarms), (forbidden, harmless) = tally(some, matches), tally(some, lambda _: True)
    print(f"| {name} | {caught} of {forbidden} | {false_alarms} of {harmless} |")
