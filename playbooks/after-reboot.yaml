description: Wait for the nodes, check what a reboot can change, and bring the profile back
vars:
  profile: ${start.profile}
steps:
  - name: Wait for every node
    wait: reachable
    timeout: 10m
  - name: Check GID indexes, rails, clocks, the kernel and the driver
    sparkctl: preflight ${vars.profile} --stored
  # Supervision may have begun this already. A workload that already serves is left alone.
  - name: Bring the profile back
    sparkctl: up ${vars.profile} --stored
  - name: See that the profile is not degraded
    wait: ready
on_failure:
  - sparkctl: collect
