"""Flare's flags and metrics."""

from sparkctl.engines.flags import Option
from sparkctl.engines.projects import FLARE


def _field(name: str) -> Option:
    """Flare makes each flag from a field of the same name."""
    return FLARE.flag(name, "flare-cli/src/cli.rs", f"pub {name.removeprefix('--').replace('-', '_')}:")


RANK = _field("--rank")
MEETING = _field("--rendezvous")
GPUS = _field("--gpus")
TENSOR = _field("--tensor-parallel")
RING = _field("--roce-ring")
CHAIN = _field("--roce-chain")
MEMORY_LIMIT = _field("--memory-limit")
OFFLINE = _field("--offline")
DRAIN_CACHE = FLARE.flag(
    "--prefix-cache-drain-on-shutdown", "flare-cli/src/cli.rs", "parse_drain_on_shutdown"
)
TRUST_STORE = _field("--trust-store")
CORE_CACHE = FLARE.flag(
    "--core-cache --model-cache --package-cache", "flare-cli/src/cli.rs", '["model-cache", "package-cache"]'
)

HOST = _field("--host")
PORT = _field("--port")
SERVED_NAME = _field("--served-model-name")
KEY_FILE = _field("--api-key-file")
SCHEDULER = _field("--scheduler-policy")
STREAMS = _field("--transfer-streams")

OTHERS = FLARE.each(
    """flare_active_requests flare_pending_requests flare_generated_tokens_total flare_prefill_tokens_total
    flare_total_kv_pages flare_free_kv_pages flare_cached_kv_pages flare_kv_page_tokens""",
    "docs/api.md",
    "`{}`",
)
