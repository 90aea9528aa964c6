"""The flags of `ray start`, and Ray's variables."""

from sparkctl.engines.projects import RAY

START = "ray/scripts/scripts.py"

HEAD = RAY.flag("--head", START)
BLOCK = RAY.flag("--block", START)
PORT = RAY.flag("--port", START)
ADDRESS = RAY.flag("--address", START)
OWN_ADDRESS = RAY.flag("--node-ip-address", START)
DASHBOARD = RAY.flag("--include-dashboard", START)
GPUS = RAY.flag("--num-gpus", START)
CPUS = RAY.flag("--num-cpus", START)
OBJECT_STORE = RAY.flag("--object-store-memory", START)

OTHERS = {
    **RAY.each("RAY_ADDRESS RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "ray/_private/ray_constants.py"),
    **RAY.each("RAY_USAGE_STATS_ENABLED", "ray/_common/usage/usage_constants.py"),
    **RAY.each("RAY_AUTH_MODE RAY_AUTH_TOKEN RAY_memory_monitor_refresh_ms", "ray/_raylet.so", "{}"),
}
