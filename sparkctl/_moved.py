"""Keeps the modules of earlier releases importable under their old names.

Each package that has lost a module imports this file, except `node/`, which is sent to the nodes without it.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def _into(old: str, new: str, modules: str) -> dict[str, str]:
    return {f"{old}.{module}": f"{new}.{module}" for module in modules.split()}


# The old module, and the one or more that hold its contents now.
MOVED = {
    **_into("cli", "cli.commands", "bench collect daemon demo gateway init notify play profiles recipes"),
    **_into("cli", "cli.commands", "releases run schema setup sim test top"),
    **_into("cli", "cli.output", "bars dry_run layout problems progress prompts speeds"),
    **_into("cli", "cli.dashboard", "gauges panels screen"),
    **_into("control", "control.steps", "admit converge drain inspection launch pin prepare rank_log"),
    **_into("control", "control.steps", "services startup stop take_over"),
    **_into("control", "control.supervision", "recovery supervisor"),
    **_into("control", "cluster", "facts lease node_settings profiles secrets"),
    **_into("control", "views", "logs releases status workloads"),
    **_into("daemon.routes", "daemon.http", "hosts operations releases route"),
    **_into("monitoring", "monitoring.notify", "notifier receivers"),
    **_into("monitoring", "monitoring.prometheus", "exporter metrics"),
    "checks.survey": "checks.input",
    "cli.common": "cli.options cli.output.terminal",
    "cli.completion": "cli.complete.shells cli.commands.completion",
    "cli.glance": "cli.complete.stored_names",
    "cli.history": "cli.commands.logs cli.commands.events",
    "cli.live": "cli.output.live_ranks",
    "cli.names": "cli.complete.names",
    "cli.operate": "cli.operation cli.commands.up cli.commands.down cli.commands.restart cli.commands.rollback",
    "cli.preflight": "cli.commands.preflight cli.output.findings",
    "cli.status": "cli.commands.status cli.output.status",
    "cli.weights": "cli.commands.sync cli.commands.verify",
    "control.bandwidth": "measure.bandwidth",
    "control.benching": "measure.bench_run",
    "control.collect": "evidence.collect",
    "control.expected": "cluster.expected_tests",
    "control.gateway": "cluster.gateway_manager",
    "control.intents": "control.operations.plans",
    "control.job": "control.steps.job.batch",
    "control.memory_back": "control.steps.memory_release",
    "control.mods": "cluster.mod_files control.steps.mods",
    "control.observe": "control.supervision.node_watcher",
    "control.operation": "control.operations.runner",
    "control.pace": "tasks",
    "control.preview": "control.operations.preview",
    "control.pulse": "control.supervision.liveness",
    "control.review": "control.steps.post_start",
    "control.routing": "cluster.gateway_table",
    "control.run": "control.running_operation",
    "control.server": "cluster.engine_client",
    "control.speeds": "views.benches",
    "control.subject": "measure.target",
    "control.testing": "measure.test_run",
    "control.world": "cluster.context",
    "daemon.api": "daemon.http.app",
    "daemon.gateway": "cluster.gateway_manager",
    "daemon.routes": "daemon.http.app",
    "daemon.routes.itself": "daemon.http.handshake",
    "daemon.routes.model": "daemon.http.measurements",
    "daemon.routes.watching": "daemon.http.status",
    "gateway.door": "gateway.listener",
    "gateway.front": "gateway.handler",
    "gateway.intake": "gateway.body",
    "gateway.pool": "gateway.upstream",
    "measure.waves": "measure.batches",
    "monitoring.clocks": "control.supervision.hardware",
    "control.supervision.gpu_clocks": "control.supervision.hardware",
    "monitoring.courier": "monitoring.notify.sender",
    "monitoring.latest": "monitoring.cached_reading",
    "monitoring.overview": "views.status",
    "node.guard.holdings": "node.guard.usage",
    "node.guard.ladder": "node.guard.escalation",
    "node.guard.post": "node.guard.lifecycle",
    "node.news": "node.state",
    "plan.doubts": "plan.warnings",
    "playbooks.desk": "playbooks.io",
    "playbooks.script": "playbooks.resolver",
    "policy.clock": "policy.gpu_clock",
    "policy.outsiders": "policy.interference",
    "policy.pulse": "policy.liveness",
    "recipes.implied": "recipes.default_command",
    "recipes.layout": "recipes.profile_text",
    "setup.starters": "setup.starter_profiles",
    "setup.visit": "setup.session",
    "weights.amounts": "units",
    "weights.crew": "weights.session",
    "weights.errand": "weights.transfer",
    "weights.waves": "weights.copy_order",
}
RENAMED = {
    "Settings": "GlobalOptions",
    "Survey": "CheckInput",
    "Server": "EngineClient",
    "watch_gpu_clocks": "watch_hardware",
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        for path in MOVED[self.__name__.removeprefix("sparkctl.")].split():
            contents = vars(importlib.import_module(f"sparkctl.{path}"))
            if RENAMED.get(name, name) in contents:
                return contents[RENAMED.get(name, name)]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Finder:
    """It is the last finder, so only an import that would have failed reaches it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_moved = name.startswith("sparkctl.") and name.removeprefix("sparkctl.") in MOVED
        return ModuleSpec(name, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.append(_Finder())
