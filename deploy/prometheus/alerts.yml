# These depend on no target label but `service` and `instance`. Each has a test in alerts.test.yml.
groups:
  - name: stepwell-services
    rules:
      - alert: StepwellServiceDown
        expr: |
          sum by (service) (up{service=~"scheduler|state|toolgateway|observer"}) == 0
          or absent(up{service="scheduler"}) or absent(up{service="state"})
          or absent(up{service="toolgateway"}) or absent(up{service="observer"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.service }} answers.
          runbook: docs/guides/monitoring.md#stepwellservicedown

      - alert: StepwellReplicaDown
        expr: |
          up{service=~"scheduler|state|toolgateway|observer"} == 0
          and on (service) sum by (service) (up) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} at {{ $labels.instance }} does not answer.
          runbook: docs/guides/monitoring.md#stepwellreplicadown

      # State leaves out a reading that it cannot take.
      - alert: StepwellRedisUnreachable
        expr: up{service="state"} == 1 unless on (instance) stepwell_queue_depth
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The state service at {{ $labels.instance }} cannot read Redis.
          runbook: docs/guides/monitoring.md#stepwellredisunreachable

      - alert: StepwellRedisEvicting
        expr: max(stepwell_redis_evicting) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis is set to evict keys, so new runs are refused.
          runbook: docs/guides/monitoring.md#stepwellredisevicting

      - alert: StepwellRedisSlow
        expr: |
          histogram_quantile(0.99, sum by (service, instance, le) (rate(stepwell_redis_wait_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commands of the {{ $labels.service }} at {{ $labels.instance }} wait over 0.5 s for Redis.
          runbook: docs/guides/monitoring.md#stepwellredisslow

      # It waits for longer than its window, so that a restart or a failover of the database pages nobody.
      - alert: StepwellDatabaseUnreachable
        expr: sum by (service) (rate(stepwell_sql_failures_total[1m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.service }} service cannot use the SQL database.
          runbook: docs/guides/monitoring.md#stepwelldatabaseunreachable

      - alert: StepwellRpcErrors
        expr: |
          sum by (service) (rate(stepwell_rpc_errors_total{reason=~"INTERNAL|UNAVAILABLE"}[5m]))
          / sum by (service) (rate(stepwell_rpc_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of calls to {{ $labels.service }} fail through no fault of the caller.
          runbook: docs/guides/monitoring.md#stepwellrpcerrors

      # An idle loop's timer fires 4 times a second. Its count also shows a loop too blocked to report any lag.
      - alert: StepwellLoopLagging
        expr: rate(stepwell_loop_lag_seconds_count[2m]) < 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.loop }} loop of the {{ $labels.service }} at {{ $labels.instance }} is over 0.25 s late.
          runbook: docs/guides/monitoring.md#stepwelllooplagging

  - name: stepwell-scheduling
    rules:
      - alert: StepwellQueueStalled
        expr: max(stepwell_queue_age_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A run has waited over 2 minutes for a scheduler.
          runbook: docs/guides/monitoring.md#stepwellqueuestalled

      - alert: StepwellQueueFull
        expr: sum(rate(stepwell_rpc_errors_total{method="SubmitRun", reason="QUEUE_FULL"}[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: New runs are being refused.
          runbook: docs/guides/monitoring.md#stepwellqueuefull

      - alert: StepwellRingDisagrees
        expr: sum(stepwell_ring_partitions) != 256
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The schedulers' shares do not add up to the 256 partitions.
          runbook: docs/guides/monitoring.md#stepwellringdisagrees

      - alert: StepwellSlotsExhausted
        expr: stepwell_steps_waiting > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Steps keep waiting for a slot on {{ $labels.instance }}.
          runbook: docs/guides/monitoring.md#stepwellslotsexhausted

      - alert: StepwellRunsRecovered
        expr: sum(increase(stepwell_runs_recovered_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scheduler died or stalled, and its runs were recovered.
          runbook: docs/guides/monitoring.md#stepwellrunsrecovered

  - name: stepwell-runs
    rules:
      # It waits for longer than its window, so that one failure of a quiet agent pages nobody.
      - alert: StepwellRunsFailing
        expr: |
          sum by (agent) (rate(stepwell_runs_released_total{state="FAILED", reason=~"ERROR|TIMEOUT"}[10m]))
          / sum by (agent) (rate(stepwell_runs_released_total{state=~"SUCCEEDED|FAILED"}[10m])) > 0.1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Over 10% of the runs of {{ $labels.agent }} fail.
          runbook: docs/guides/monitoring.md#stepwellrunsfailing

      - alert: StepwellOutcomeUnknown
        expr: sum by (agent) (increase(stepwell_runs_released_total{reason="OUTCOME_UNKNOWN"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A run of {{ $labels.agent }} waits for a person to say what became of a write.
          runbook: docs/guides/monitoring.md#stepwelloutcomeunknown

      - alert: StepwellRunsOverdue
        expr: sum(stepwell_runs_overdue) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A tool or a node has shown no progress for a long time.
          runbook: docs/guides/monitoring.md#stepwellrunsoverdue

      - alert: StepwellStepsFailing
        expr: |
          sum by (kind, name) (rate(stepwell_step_errors_total[5m]))
          / sum by (kind, name) (rate(stepwell_step_seconds_count[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 25% of calls to the {{ $labels.kind }} {{ $labels.name }} fail.
          runbook: docs/guides/monitoring.md#stepwellstepsfailing

      # The window bridges the moments in which a probe is out.
      - alert: StepwellBreakerOpen
        expr: max by (tool) (max_over_time(stepwell_tool_breaker[2m])) == 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The breaker of {{ $labels.tool }} keeps opening.
          runbook: docs/guides/monitoring.md#stepwellbreakeropen

  - name: stepwell-cost
    rules:
      - alert: StepwellBudgetExhausted
        expr: sum by (scope) (increase(stepwell_budget_stops_total{scope=~"agent|tenant"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A budget of a whole {{ $labels.scope }} is stopping runs.
          runbook: docs/guides/monitoring.md#stepwellbudgetexhausted

      - alert: StepwellCostBreakerOpened
        expr: sum by (scope) (increase(stepwell_cost_breakers_opened_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: One {{ $labels.scope }} spent so fast that its new runs are refused.
          runbook: docs/guides/monitoring.md#stepwellcostbreakeropened

  - name: stepwell-traces
    rules:
      - alert: StepwellFeedLagging
        expr: max(stepwell_feed_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Traces and usage are over a minute behind.
          runbook: docs/guides/monitoring.md#stepwellfeedlagging

      - alert: StepwellFeedOverflowing
        expr: max(increase(stepwell_feed_dropped_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The feed is full, and steps are being lost from traces and usage.
          runbook: docs/guides/monitoring.md#stepwellfeedoverflowing
