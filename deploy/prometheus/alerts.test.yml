# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: fires for a service whose replicas are all down or gone, but not one that has a replica left
    interval: 1m
    input_series:
      - {series: 'up{service="scheduler", instance="a"}', values: 0x10}
      - {series: 'up{service="scheduler", instance="b"}', values: 1x10}
      - {series: 'up{service="state", instance="c"}', values: 1 1 0x8}
      - {series: 'up{service="toolgateway", instance="d"}', values: 1x10}
    alert_rule_test:
      - {alertname: StepwellServiceDown, eval_time: 1m, exp_alerts: []}
      - alertname: StepwellServiceDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, service: state}
            exp_annotations:
              summary: No replica of state answers.
              runbook: docs/guides/monitoring.md#stepwellservicedown
          - exp_labels: {severity: critical, service: observer}
            exp_annotations:
              summary: No replica of observer answers.
              runbook: docs/guides/monitoring.md#stepwellservicedown

  - name: fires for a replica that stays down, but not a restart, nor a service that is down as a whole
    interval: 1m
    input_series:
      - {series: 'up{service="scheduler", instance="a"}', values: 0x10}
      - {series: 'up{service="scheduler", instance="b"}', values: 1 0 0 1x7}
      - {series: 'up{service="scheduler", instance="c"}', values: 1x10}
      - {series: 'up{service="state", instance="d"}', values: 0x10}
    alert_rule_test:
      - {alertname: StepwellReplicaDown, eval_time: 4m, exp_alerts: []}
      - alertname: StepwellReplicaDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, service: scheduler, instance: a}
            exp_annotations:
              summary: The scheduler at a does not answer.
              runbook: docs/guides/monitoring.md#stepwellreplicadown

  - name: fires for a state that answers without its reading of the queue
    interval: 1m
    input_series:
      - {series: 'up{service="state", instance="a"}', values: 1x10}
      - {series: 'up{service="state", instance="b"}', values: 1x10}
      - {series: 'up{service="state", instance="c"}', values: 0x10}
      - {series: 'stepwell_queue_depth{service="state", instance="a"}', values: 0 0 stale}
      - {series: 'stepwell_queue_depth{service="state", instance="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: StepwellRedisUnreachable, eval_time: 3m, exp_alerts: []}
      - alertname: StepwellRedisUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, service: state, instance: a}
            exp_annotations:
              summary: The state service at a cannot read Redis.
              runbook: docs/guides/monitoring.md#stepwellredisunreachable

  - name: fires for a tenth of commands waiting long, but not one in a thousand
    interval: 1m
    input_series:
      - {series: 'stepwell_redis_wait_seconds_bucket{service="state", instance="a", le="0.5"}', values: 0+900x15}
      - {series: 'stepwell_redis_wait_seconds_bucket{service="state", instance="a", le="2.5"}', values: 0+1000x15}
      - {series: 'stepwell_redis_wait_seconds_bucket{service="state", instance="a", le="+Inf"}', values: 0+1000x15}
      - {series: 'stepwell_redis_wait_seconds_bucket{service="state", instance="b", le="0.5"}', values: 0+999x15}
      - {series: 'stepwell_redis_wait_seconds_bucket{service="state", instance="b", le="2.5"}', values: 0+1000x15}
      - {series: 'stepwell_redis_wait_seconds_bucket{service="state", instance="b", le="+Inf"}', values: 0+1000x15}
    alert_rule_test:
      - {alertname: StepwellRedisSlow, eval_time: 9m, exp_alerts: []}
      - alertname: StepwellRedisSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, service: state, instance: a}
            exp_annotations:
              summary: Commands of the state at a wait over 0.5 s for Redis.
              runbook: docs/guides/monitoring.md#stepwellredisslow

  - name: fires for a database that stays away, but not one that restarts, and ends when it is back
    interval: 1m
    input_series:
      - {series: 'stepwell_sql_failures_total{service="state", instance="a"}', values: 0 40 60 60 60 60+50x5 310x3}
      - {series: 'stepwell_sql_failures_total{service="state", instance="b"}', values: 0x14}
      - {series: 'stepwell_sql_failures_total{service="toolgateway", instance="c"}', values: 3x14}
    alert_rule_test:
      - {alertname: StepwellDatabaseUnreachable, eval_time: 2m, exp_alerts: []}
      - {alertname: StepwellDatabaseUnreachable, eval_time: 4m, exp_alerts: []}
      - alertname: StepwellDatabaseUnreachable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, service: state}
            exp_annotations:
              summary: The state service cannot use the SQL database.
              runbook: docs/guides/monitoring.md#stepwelldatabaseunreachable
      - {alertname: StepwellDatabaseUnreachable, eval_time: 13m, exp_alerts: []}

  - name: fires for the service's own errors, but not its callers'
    interval: 1m
    input_series:
      - {series: 'stepwell_rpc_seconds_count{service="state"}', values: 0+100x10}
      - {series: 'stepwell_rpc_errors_total{service="state", method="Commit", reason="INTERNAL"}', values: 0+3x10}
      - {series: 'stepwell_rpc_errors_total{service="state", method="Commit", reason="UNAVAILABLE"}', values: 0+3x10}
      - {series: 'stepwell_rpc_seconds_count{service="scheduler"}', values: 0+100x10}
      - {series: 'stepwell_rpc_errors_total{service="scheduler", method="GetRun", reason="RUN_NOT_FOUND"}', values: 0+50x10}
      - {series: 'stepwell_rpc_errors_total{service="scheduler", method="GetRun", reason="INTERNAL"}', values: 0+4x10}
    alert_rule_test:
      - {alertname: StepwellRpcErrors, eval_time: 4m, exp_alerts: []}
      - alertname: StepwellRpcErrors
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, service: state}
            exp_annotations:
              summary: Over 5% of calls to state fail through no fault of the caller.
              runbook: docs/guides/monitoring.md#stepwellrpcerrors

  - name: fires for a slow loop and a blocked one
    interval: 1m
    input_series:
      - {series: 'stepwell_loop_lag_seconds_count{service="scheduler", instance="a", loop="service"}', values: 0+235x10}
      - {series: 'stepwell_loop_lag_seconds_count{service="scheduler", instance="a", loop="graphs"}', values: 500x10}
      - {series: 'stepwell_loop_lag_seconds_count{service="scheduler", instance="b", loop="graphs"}', values: 0+100x10}
    alert_rule_test:
      - {alertname: StepwellLoopLagging, eval_time: 4m, exp_alerts: []}
      - alertname: StepwellLoopLagging
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, service: scheduler, instance: a, loop: graphs}
            exp_annotations:
              summary: The graphs loop of the scheduler at a is over 0.25 s late.
              runbook: docs/guides/monitoring.md#stepwelllooplagging
          - exp_labels: {severity: warning, service: scheduler, instance: b, loop: graphs}
            exp_annotations:
              summary: The graphs loop of the scheduler at b is over 0.25 s late.
              runbook: docs/guides/monitoring.md#stepwelllooplagging

  - name: fires for a wait that grows, once for all replicas
    interval: 1m
    input_series:
      - {series: 'stepwell_queue_age_seconds{instance="a"}', values: 0+60x10}
      - {series: 'stepwell_queue_age_seconds{instance="b"}', values: 0+60x10}
    alert_rule_test:
      - {alertname: StepwellQueueStalled, eval_time: 7m, exp_alerts: []}
      - alertname: StepwellQueueStalled
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A run has waited over 2 minutes for a scheduler.
              runbook: docs/guides/monitoring.md#stepwellqueuestalled

  - name: fires for refusals that go on, but not one burst
    interval: 1m
    input_series:
      - {series: 'stepwell_rpc_errors_total{service="scheduler", method="SubmitRun", reason="QUEUE_FULL"}', values: 0 9 9 9 9 9+5x6}
    alert_rule_test:
      - {alertname: StepwellQueueFull, eval_time: 4m, exp_alerts: []}
      - alertname: StepwellQueueFull
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: New runs are being refused.
              runbook: docs/guides/monitoring.md#stepwellqueuefull

  - name: fires for a scheduler that keeps a share which another has taken
    interval: 1m
    input_series:
      - {series: 'stepwell_ring_partitions{instance="a"}', values: 128x15}
      - {series: 'stepwell_ring_partitions{instance="b"}', values: 128x6 256x8}
    alert_rule_test:
      - {alertname: StepwellRingDisagrees, eval_time: 11m, exp_alerts: []}
      - alertname: StepwellRingDisagrees
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The schedulers' shares do not add up to the 256 partitions.
              runbook: docs/guides/monitoring.md#stepwellringdisagrees

  - name: fires for a line that never empties
    interval: 1m
    input_series:
      - {series: 'stepwell_steps_waiting{instance="a"}', values: 3x12}
      - {series: 'stepwell_steps_waiting{instance="b"}', values: 90x4 0 90x6}
    alert_rule_test:
      - {alertname: StepwellSlotsExhausted, eval_time: 9m, exp_alerts: []}
      - alertname: StepwellSlotsExhausted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Steps keep waiting for a slot on a.
              runbook: docs/guides/monitoring.md#stepwellslotsexhausted

  - name: fires for the first recovery
    interval: 1m
    input_series:
      - {series: 'stepwell_runs_recovered_total{instance="a"}', values: 0x3 1x5}
    alert_rule_test:
      - {alertname: StepwellRunsRecovered, eval_time: 3m, exp_alerts: []}
      - alertname: StepwellRunsRecovered
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A scheduler died or stalled, and its runs were recovered.
              runbook: docs/guides/monitoring.md#stepwellrunsrecovered

  - name: fires for errors, but not runs that a policy stopped
    interval: 1m
    input_series:
      - {series: 'stepwell_runs_released_total{agent="support", state="SUCCEEDED"}', values: 0+8x20}
      - {series: 'stepwell_runs_released_total{agent="support", state="FAILED", reason="ERROR"}', values: 0+2x20}
      - {series: 'stepwell_runs_released_total{agent="triage", state="SUCCEEDED"}', values: 0+10x20}
      - {series: 'stepwell_runs_released_total{agent="triage", state="FAILED", reason="ERROR"}', values: 0+1x20}
      - {series: 'stepwell_runs_released_total{agent="triage", state="FAILED", reason="GUARDRAIL"}', values: 0+9x20}
    alert_rule_test:
      - {alertname: StepwellRunsFailing, eval_time: 14m, exp_alerts: []}
      - alertname: StepwellRunsFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, agent: support}
            exp_annotations:
              summary: Over 10% of the runs of support fail.
              runbook: docs/guides/monitoring.md#stepwellrunsfailing

  - name: fires for the first such pause, but no other pause
    interval: 1m
    input_series:
      - {series: 'stepwell_runs_released_total{agent="support", state="PAUSED", reason="OUTCOME_UNKNOWN"}', values: 0x3 1x5}
      - {series: 'stepwell_runs_released_total{agent="triage", state="PAUSED", reason="APPROVAL"}', values: 0+1x9}
    alert_rule_test:
      - {alertname: StepwellOutcomeUnknown, eval_time: 3m, exp_alerts: []}
      - alertname: StepwellOutcomeUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, agent: support}
            exp_annotations:
              summary: A run of support waits for a person to say what became of a write.
              runbook: docs/guides/monitoring.md#stepwelloutcomeunknown

  - name: fires once a run has been overdue for a while
    interval: 1m
    input_series:
      - {series: 'stepwell_runs_overdue{instance="a"}', values: 0 1x9}
    alert_rule_test:
      - {alertname: StepwellRunsOverdue, eval_time: 4m, exp_alerts: []}
      - alertname: StepwellRunsOverdue
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A tool or a node has shown no progress for a long time.
              runbook: docs/guides/monitoring.md#stepwellrunsoverdue

  - name: fires as soon as Redis may evict
    interval: 1m
    input_series:
      - {series: 'stepwell_redis_evicting{instance="a"}', values: 0x2 1x3}
    alert_rule_test:
      - {alertname: StepwellRedisEvicting, eval_time: 2m, exp_alerts: []}
      - alertname: StepwellRedisEvicting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Redis is set to evict keys, so new runs are refused.
              runbook: docs/guides/monitoring.md#stepwellredisevicting

  - name: fires for the one model or tool that fails often
    interval: 1m
    input_series:
      - {series: 'stepwell_step_seconds_count{kind="model", name="large"}', values: 0+10x15}
      - {series: 'stepwell_step_errors_total{kind="model", name="large"}', values: 0+3x15}
      - {series: 'stepwell_step_seconds_count{kind="tool", name="refund"}', values: 0+10x15}
      - {series: 'stepwell_step_errors_total{kind="tool", name="refund"}', values: 0+2x15}
    alert_rule_test:
      - {alertname: StepwellStepsFailing, eval_time: 9m, exp_alerts: []}
      - alertname: StepwellStepsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, kind: model, name: large}
            exp_annotations:
              summary: Over 25% of calls to the model large fail.
              runbook: docs/guides/monitoring.md#stepwellstepsfailing

  - name: fires for a breaker whose probes fail, but not one that closed or awaits its probe
    interval: 1m
    input_series:
      - {series: 'stepwell_tool_breaker{tool="crm"}', values: 2 1 2 1 2 1 2 1}
      - {series: 'stepwell_tool_breaker{tool="mail"}', values: 2 0x6}
      - {series: 'stepwell_tool_breaker{tool="fax"}', values: 2 1x6}
    alert_rule_test:
      - {alertname: StepwellBreakerOpen, eval_time: 4m, exp_alerts: []}
      - alertname: StepwellBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tool: crm}
            exp_annotations:
              summary: The breaker of crm keeps opening.
              runbook: docs/guides/monitoring.md#stepwellbreakeropen

  - name: fires for a budget that many users share, but not one user's
    interval: 1m
    input_series:
      - {series: 'stepwell_budget_stops_total{scope="tenant"}', values: 0x3 1x5}
      - {series: 'stepwell_budget_stops_total{scope="user"}', values: 0+1x9}
    alert_rule_test:
      - {alertname: StepwellBudgetExhausted, eval_time: 3m, exp_alerts: []}
      - alertname: StepwellBudgetExhausted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, scope: tenant}
            exp_annotations:
              summary: A budget of a whole tenant is stopping runs.
              runbook: docs/guides/monitoring.md#stepwellbudgetexhausted

  - name: fires for the first breaker to open
    interval: 1m
    input_series:
      - {series: 'stepwell_cost_breakers_opened_total{scope="user"}', values: 0x3 1x5}
      - {series: 'stepwell_cost_breakers_opened_total{scope="agent"}', values: 4x9}
    alert_rule_test:
      - {alertname: StepwellCostBreakerOpened, eval_time: 3m, exp_alerts: []}
      - alertname: StepwellCostBreakerOpened
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, scope: user}
            exp_annotations:
              summary: One user spent so fast that its new runs are refused.
              runbook: docs/guides/monitoring.md#stepwellcostbreakeropened

  - name: fires for a lag that grows, once for all replicas
    interval: 1m
    input_series:
      - {series: 'stepwell_feed_lag_seconds{instance="a"}', values: 0+60x10}
      - {series: 'stepwell_feed_lag_seconds{instance="b"}', values: 0+60x10}
    alert_rule_test:
      - {alertname: StepwellFeedLagging, eval_time: 6m, exp_alerts: []}
      - alertname: StepwellFeedLagging
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Traces and usage are over a minute behind.
              runbook: docs/guides/monitoring.md#stepwellfeedlagging

  - name: fires for a new loss, but not an old one that a new replica reports
    interval: 1m
    input_series:
      - {series: 'stepwell_feed_dropped_total{instance="a"}', values: 70x3 71x5}
      - {series: 'stepwell_feed_dropped_total{instance="b"}', values: _ _ 70 70 71x5}
    alert_rule_test:
      - {alertname: StepwellFeedOverflowing, eval_time: 3m, exp_alerts: []}
      - alertname: StepwellFeedOverflowing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The feed is full, and steps are being lost from traces and usage.
              runbook: docs/guides/monitoring.md#stepwellfeedoverflowing
