"""`metrics:` and `notify:` in `cluster.yaml`."""

from sparkctl.config.values import Settings, Word, Words


class Metrics(Settings):
    listen: Word = "127.0.0.1:9477"


Notify = Words
