"""`expect:`, what a workload must show to be known-good."""

from sparkctl.config.values import Comparison, Settings


class Expect(Settings):
    kv_tokens: Comparison | None = None
