groups:
  - name: sparkctl
    rules:
      - alert: SparkctlDown
        expr: up{job="sparkctl"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer, so nothing would be recovered. Run `sparkctl status`.

      - alert: SparkUnreachable
        expr: sparkctl_node_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is unreachable. Check its power and network."

      - alert: WorkloadFailed
        expr: sparkctl_workload_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.workload }} has failed. `sparkctl logs` shows why."

      - alert: WorkloadDegraded
        expr: sparkctl_workload_state{state="degraded"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} is degraded. `sparkctl status` says why."

      - alert: RecoveriesSpent
        expr: sparkctl_workload_recoveries > 0 and sparkctl_workload_recoveries >= sparkctl_workload_recovery_limit
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} will not be relaunched after its next crash."

      # The series is absent while the GPU rests, which must not end the alert.
      - alert: GpuClockStuck
        expr: last_over_time(sparkctl_node_gpu_clock_stuck[1h]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has a stuck GPU clock. Run `sparkctl play stuck-clock`."

      - alert: GpuUnreadable
        expr: sparkctl_node_gpu_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "nvidia-smi fails or hangs on {{ $labels.node }}. Run `sparkctl preflight`."

      - alert: MemoryLow
        expr: sparkctl_node_memory_available_bytes < sparkctl_node_guard_warn_bytes
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has {{ $value | humanize1024 }}B available, and the guard may soon act."

      - alert: GuardActed
        expr: time() - sparkctl_node_guard_action_timestamp_seconds < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "The memory guard acted on {{ $labels.node }}. `sparkctl events` says on what."

      - alert: RailLost
        expr: sparkctl_node_rails < sparkctl_node_rails_expected
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has lost a rail. `sparkctl preflight` says why."

      - alert: KvCacheFull
        expr: sparkctl_workload_kv_used_ratio > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The KV cache of {{ $labels.workload }} is full, so requests wait."

      - alert: SupervisionPaused
        expr: sparkctl_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: Supervision is still paused. Run `sparkctl resume`.

      - alert: GatewayDown
        expr: sparkctl_gateway_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway does not listen. `sparkctl status` says why.

      - alert: DiskNearlyFull
        expr: sparkctl_node_disk_free_bytes < 20 * 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has less than 20 GiB of disk left. `sparkctl disk` shows what takes it."
