"""What would stop Flare's first start of a core: its rank count, and a signing key that nobody has approved."""

import shlex
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.engines.flags import find, without
from sparkctl.plan.container import access_options, account_for
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.plan.trials import argvs_of, trust_store_of
from sparkctl.wire.system import Core, Signer


def check_flare(inputs: CheckInput) -> Iterator[Result]:
    for group in inputs.starting:
        if group.workload.engine.name != "flare" or not set(group.nodes) <= set(inputs.facts):
            continue
        outcome = inputs.outcome(group.workload, group.nodes[0], "core")
        core = (outcome and outcome.core) or Core()
        if outcome and outcome.error:
            yield Result(group.nodes[0], "unknown", f"`flare inspect` did not read the core: {outcome.error}")
        if core.sizes and len(group.ranks) not in core.sizes:
            sizes = " or ".join(map(str, core.sizes))
            message = f"the core is prepared for {sizes} rank(s), and {group.name} has {len(group.ranks)}"
            yield Result(
                group.nodes[0], "fail", message, f"set `nodes: {core.sizes[0]}`, or use another core"
            )
        else:
            yield from _check_trust(group, core, inputs)


def _check_trust(group: Group, core: Core, inputs: CheckInput) -> Iterator[Result]:
    for placed, rank, node, facts in inputs.ranks([group]):
        settings, store = placed.of_rank(rank), trust_store_of(placed, rank, facts.login)
        if not (store and facts.system) or store not in facts.system.trusted:
            continue
        signers = facts.system.trusted[store]
        if find(settings.args, "--dangerously-approve-key"):
            yield Result(node, "ok", "`args` approves the core's key")
        elif signers is None:
            yield Result(node, "unknown", f"Flare's list of trusted keys, {store}, cannot be read")
        elif not any(_has_signed(signer, core) for signer in signers):
            # An image may have a store of its own, and a build that did not answer may keep one elsewhere.
            is_certain = core.namespace and not settings.build.image
            whose = (
                f"the key of {core.namespace}, who signed the core" if core.namespace else "any signing key"
            )
            message = (
                f"{store} does not list {whose}, so Flare {'will' if is_certain else 'may'} refuse to start"
            )
            yield Result(node, "fail" if is_certain else "warn", message, _how_to_approve(group, inputs))
        elif core.namespace:
            yield Result(node, "ok", f"Flare trusts the key of {core.namespace}")
        else:
            yield Result(node, "ok", f"Flare trusts {len(signers)} key(s); the core's own key was not read")


def _has_signed(signer: Signer, core: Core) -> bool:
    return core.namespace in (None, signer.namespace) and core.fingerprint in (None, signer.fingerprint)


def _how_to_approve(group: Group, inputs: CheckInput) -> str:
    """Write the commands that approve the key. All ranks run together, since a peer asks only once it has the
    core.
    """
    placed = group.workload
    # A model that serves may be using the usual port.
    usual, spare = f":{placed.rendezvous_port}", f":{placed.rendezvous_port % 65535 + 1}"
    commands = []
    for rank, argv in argvs_of(group, inputs.facts, pinned=inputs.is_pinned(group.workload)).items():
        words = [word.replace(usual, spare) for word in without(argv, placed.engine.head_only_flags)]
        words += ["--stage-only"] * (len(group.ranks) > 1)
        node = placed.node_names[rank]
        commands.append(f"on {node}, `{_as_typed(words, placed, rank, inputs)}`")
    if len(commands) == 1:
        return (
            f"while nothing serves there, run in a terminal {commands[0]}; approve the key, then press Ctrl-C"
        )
    return (
        f"run these at the same time, each in a terminal, and approve the key in each: {'; '.join(commands)}. "
        "They copy each rank's share, use no GPU, and end by themselves"
    )


def _as_typed(words: list[str], placed: PlacedWorkload, rank: int, inputs: CheckInput) -> str:
    if not (image := placed.of_rank(rank).build.image):
        return shlex.join(words)
    facts = inputs.facts[placed.node_names[rank]]
    model = inputs.model(placed, rank)
    account = account_for(placed, rank, facts.login)
    folders = account.folders if account else ()
    shared = [f"{folder}:{folder}" for folder in folders] + (
        ["/etc/passwd:/etc/passwd:ro"] if account else []
    )
    options = [word for mount in shared for word in ("-v", mount)]
    options += ["--device", "/dev/infiniband"] if facts.hcas else []
    options += [*access_options(placed, rank, facts.login, model), "--entrypoint", words[0]]
    run = shlex.join(["docker", "run", "-it", "--rm", "--network", "host", *options, image, *words[1:]])
    return f"{shlex.join(['mkdir', '-p', *folders])} && {run}" if folders else run
