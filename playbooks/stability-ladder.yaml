description: Test a new build in seven steps and mark it known-good; roll back at the first failure
vars:
  profile: ${start.profile}     # the candidate: another profile, or this one after a rebuild
  baseline: ${start.release}    # the release to go back to
  slower: 10                    # how many percent slower it may be
  tokens: 256
  long: 4096
  soak: 1h
steps:
  # Until the candidate serves, a failure has nothing to undo.
  - name: Start from a healthy profile
    wait: ready
    on_failure: []
  - name: Measure the release that runs
    sparkctl: bench --exclusive --tokens ${vars.tokens}
    on_failure: []
  - name: "Rung 1: it launches"
    sparkctl: up ${vars.profile}
    on_failure:
      - sparkctl: collect
  - name: "Rung 2: it is not degraded"
    wait: ready
  - name: "Rung 3: the API and your own questions"
    sparkctl: test
  - name: "Rung 4: from one request to sixteen, no slower"
    sparkctl: bench --exclusive --tokens ${vars.tokens} --no-slower-than ${vars.slower}
  - name: "Rung 5: a long answer"
    sparkctl: bench --exclusive --concurrency 1 --runs 1 --tokens ${vars.long}
  - name: "Rung 6: it starts a second time"
    sparkctl: restart
  - name: "Rung 7: daily use"
    wait: ready
    stay: ${vars.soak}
  - name: Mark it known-good
    sparkctl: releases mark ${now.release} good
on_failure:
  - sparkctl: collect
  - sparkctl: rollback ${vars.baseline}
