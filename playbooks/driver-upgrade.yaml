description: Guide a driver upgrade, check it before and after the reboot, and compare the speed
vars:
  profile: ${start.profile}
  baseline: ${start.release}
  slower: 5                     # how many percent slower it may be; runs of one build differ by 3 to 6
  tokens: 256
steps:
  - name: Start from a healthy profile
    wait: ready
  - name: Measure the old driver
    sparkctl: bench --exclusive --tokens ${vars.tokens}
  - sparkctl: down
  - name: Install the driver
    confirm: |
      Install the new driver on every node now, and do not reboot yet.
      The obvious package can bring DKMS and a newer kernel with it. Prefer the prebuilt module for the
      kernel that runs, and hold the kernel's meta-packages with `sudo apt-mark hold`.
    on_failure:
      - sparkctl: up ${vars.profile} --stored
  - name: See that the next boot has an NVIDIA module
    sparkctl: preflight --only kernel --strict --verbose
  - reboot: all
  - name: See that the nodes agree, and that no old compatibility library is in the way
    sparkctl: preflight ${vars.profile} --stored
  - sparkctl: up ${vars.profile} --stored
  - wait: ready
  - name: Check the API
    sparkctl: test
  - name: Measure the new driver against the old
    sparkctl: bench --exclusive --tokens ${vars.tokens} --no-slower-than ${vars.slower}
  - name: Show what changed
    sparkctl: releases diff ${vars.baseline}
