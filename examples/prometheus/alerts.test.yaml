# promtool test rules alerts.test.yaml
# Each rule is quiet at one moment and fires at another. A value stands for a minute.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sparkctl"}', values: 1 0 1 0x5}
    alert_rule_test:
      - {alertname: SparkctlDown, eval_time: 4m}
      - alertname: SparkctlDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: sparkctl}
            exp_annotations: {summary: "The daemon does not answer, so nothing would be recovered. Run `sparkctl status`."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_node_up{node="b"}', values: 1 0 1 0x5}
      - {series: 'sparkctl_node_up{node="a"}', values: 1x8}
    alert_rule_test:
      - {alertname: SparkUnreachable, eval_time: 4m}
      - alertname: SparkUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, node: b}
            exp_annotations: {summary: "b is unreachable. Check its power and network."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_workload_state{workload="qwen", state="failed"}', values: 0 0 1x5}
      - {series: 'sparkctl_workload_state{workload="qwen", state="ready"}', values: 1 1 0x5}
    alert_rule_test:
      - {alertname: WorkloadFailed, eval_time: 2m}
      - alertname: WorkloadFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, workload: qwen, state: failed}
            exp_annotations: {summary: "qwen has failed. `sparkctl logs` shows why."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_workload_state{workload="qwen", state="degraded"}', values: 1x12}
    alert_rule_test:
      - {alertname: WorkloadDegraded, eval_time: 9m}
      - alertname: WorkloadDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, workload: qwen, state: degraded}
            exp_annotations: {summary: "qwen is degraded. `sparkctl status` says why."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_workload_recoveries{workload="qwen"}', values: 0 1 2 3}
      - {series: 'sparkctl_workload_recovery_limit{workload="qwen"}', values: 3x3}
      - {series: 'sparkctl_workload_recoveries{workload="never"}', values: 0x3}
      - {series: 'sparkctl_workload_recovery_limit{workload="never"}', values: 0x3}
    alert_rule_test:
      - {alertname: RecoveriesSpent, eval_time: 2m}
      - alertname: RecoveriesSpent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, workload: qwen}
            exp_annotations: {summary: "qwen will not be relaunched after its next crash."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_node_gpu_clock_stuck{node="b"}', values: 0 1 1 stale}
      - {series: 'sparkctl_node_gpu_clock_stuck{node="a"}', values: 0 1 0 stale}
    alert_rule_test:
      - {alertname: GpuClockStuck, eval_time: 2m}
      - alertname: GpuClockStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, node: b}
            exp_annotations: {summary: "b has a stuck GPU clock. Run `sparkctl play stuck-clock`."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_node_gpu_up{node="b"}', values: 1 0x8}
    alert_rule_test:
      - {alertname: GpuUnreadable, eval_time: 5m}
      - alertname: GpuUnreadable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: "nvidia-smi fails or hangs on b. Run `sparkctl preflight`."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_node_memory_available_bytes{node="b"}', values: 9e9 3758096384x4}
      - {series: 'sparkctl_node_guard_warn_bytes{node="b"}', values: 4294967296x5}
    alert_rule_test:
      - {alertname: MemoryLow, eval_time: 1m}
      - alertname: MemoryLow
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: "b has 3.5GiB available, and the guard may soon act."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_node_guard_action_timestamp_seconds{node="b"}', values: 60x20}
    alert_rule_test:
      - {alertname: GuardActed, eval_time: 17m}
      - alertname: GuardActed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: "The memory guard acted on b. `sparkctl events` says on what."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_node_rails{node="b"}', values: 2 1x8}
      - {series: 'sparkctl_node_rails_expected{node="b"}', values: 2x9}
    alert_rule_test:
      - {alertname: RailLost, eval_time: 5m}
      - alertname: RailLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: "b has lost a rail. `sparkctl preflight` says why."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_workload_kv_used_ratio{workload="qwen"}', values: 0.9 0.99x12}
    alert_rule_test:
      - {alertname: KvCacheFull, eval_time: 10m}
      - alertname: KvCacheFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, workload: qwen}
            exp_annotations: {summary: "The KV cache of qwen is full, so requests wait."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_paused', values: 1x250}
    alert_rule_test:
      - {alertname: SupervisionPaused, eval_time: 3h}
      - alertname: SupervisionPaused
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Supervision is still paused. Run `sparkctl resume`."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_gateway_up', values: 1 0 1 0x3}
    alert_rule_test:
      - {alertname: GatewayDown, eval_time: 3m}
      - alertname: GatewayDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The gateway does not listen. `sparkctl status` says why."}

  - interval: 1m
    input_series:
      - {series: 'sparkctl_node_disk_free_bytes{node="a"}', values: 3e10 1e10x8}
    alert_rule_test:
      - {alertname: DiskNearlyFull, eval_time: 5m}
      - alertname: DiskNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "a has less than 20 GiB of disk left. `sparkctl disk` shows what takes it."}
