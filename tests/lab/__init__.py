"""The lab: Sparks made of namespaces, with real sshd, sudo, systemd and Docker. See docs/development/lab.md."""
