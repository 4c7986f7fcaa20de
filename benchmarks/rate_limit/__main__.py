from benchmarks.rate_limit import measure

outcome = measure(runs=200)
print(f"{outcome.requests} requests, {outcome.banned} banned, {outcome.share_of_rate:.1%} of the allowed rate")
print(f"calls by gateway: {outcome.calls_by_gateway}")
