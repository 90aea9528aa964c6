description: After a freeze or a lack of memory, save the evidence, start a smaller profile, then the full one
vars:
  smaller: null                 # a profile with less context or more reserve, and no burst work
  profile: ${start.profile}     # the profile to end with
  watch: 5m
  frozen: ${start.unreachable}  # a silent node that has a plug
steps:
  - name: Save the evidence before anything changes
    sparkctl: collect
  - name: Ask before the cut
    if_plug: ${vars.frozen}
    confirm: ${vars.frozen} does not answer. Next, its plug is switched off and on.
  - name: Cycle the node's power
    if_plug: ${vars.frozen}
    sparkctl: power cycle ${vars.frozen} --yes
  - name: Save the evidence from that node
    if_plug: ${vars.frozen}
    sparkctl: collect
  - name: See who holds the memory, and what the kernel logged
    sparkctl: preflight --only gpu --only gpu-clock --only memory --only kernel-log --verbose
    optional: true
  - name: Read the ranks' last lines
    sparkctl: logs --lines 30
    optional: true
  - name: Stop burst work first
    sparkctl: down --burst
  - name: Come back with the smaller profile
    sparkctl: up ${vars.smaller}
  - name: Try it with one client
    sparkctl: bench --concurrency 1 --runs 1
  - wait: ready
    stay: ${vars.watch}
  - name: Ask before adding the rest
    confirm: ${vars.smaller} has stayed up with one client. Next, ${vars.profile} takes its place.
    on_failure: []
  - name: Add the rest back
    sparkctl: up ${vars.profile} --stored
  - wait: ready
    stay: ${vars.watch}
    on_failure:
      - sparkctl: collect
      - sparkctl: up ${vars.smaller}
