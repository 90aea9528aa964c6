# After a freeze or a firmware update a Spark may come back at about 500 MHz and 10 W. It keeps serving, far slower,
# and logs nothing. A reboot does not cure it.
description: Guide the power drain that frees a GPU stuck at a low clock, then check the clock under load
vars:
  node: null
  profile: ${start.profile}
  drain: 60s                    # some units have needed 5m
steps:
  - name: Read the clocks
    sparkctl: preflight --only gpu-clock --verbose
    optional: true
  - name: Ask before the cut
    if_plug: ${vars.node}
    confirm: Next, ${vars.node} is shut down, and its plug is switched off for ${vars.drain}.
  - sparkctl: down
  - name: Drain it with its plug
    if_plug: ${vars.node}
    sparkctl: power cycle ${vars.node} --off-for ${vars.drain} --yes
    on_failure:
      - sparkctl: up ${vars.profile} --stored --skip gpu-clock
  - name: Shut it down
    unless_plug: ${vars.node}
    confirm: |
      Shut ${vars.node} down, with `sudo poweroff` there.
      If this terminal is on it, go on by yourself: unplug its power brick from the wall and from the
      Spark for ${vars.drain}, start it, and then run
      `sparkctl play stuck-clock --var node=${vars.node} --var profile=${vars.profile} --from-step 8`.
    on_failure:
      - sparkctl: up ${vars.profile} --stored --skip gpu-clock
  - wait: unreachable
    unless_plug: ${vars.node}
    nodes: ${vars.node}
    timeout: 10m
  - name: Unplug it
    unless_plug: ${vars.node}
    confirm: Once its fan has stopped, unplug the power brick of ${vars.node} from the wall and from the Spark.
  - name: Let the power drain
    unless_plug: ${vars.node}
    wait: unreachable
    nodes: ${vars.node}
    stay: ${vars.drain}
  - name: Start it
    unless_plug: ${vars.node}
    confirm: Plug ${vars.node} in again, and switch it on.
  - wait: reachable
    nodes: ${vars.node}
    timeout: 10m
  - name: Read the clocks at rest
    sparkctl: preflight --only gpu-clock --verbose
  - sparkctl: up ${vars.profile} --stored
  # A launch reads the clocks with the engine on the GPU, and a stuck one makes it degraded.
  - name: Prove it under load
    wait: ready
