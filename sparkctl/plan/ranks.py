"""Each rank's argv and environment, from the facts of this very moment."""

import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparkctl.config import placeholders
from sparkctl.config.arguments import Script, SecretFile
from sparkctl.engines import ray
from sparkctl.engines.base import API_KEY, RankSetting
from sparkctl.engines.flags import Flag, Variable, find
from sparkctl.plan import caches, container
from sparkctl.plan.activation import activated
from sparkctl.plan.job import is_sharded
from sparkctl.plan.needs import (
    KEEP_ENTRYPOINT,
    SHELL,
    Needs,
    found,
    is_path,
    model_for,
    mounted_from,
    needs_of,
    on_node,
    ray_of,
    working_folder,
)
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.plan.stores import installed_models
from sparkctl.roce.fabric import Fabric, plan_fabric
from sparkctl.roce.rails import loopback, management
from sparkctl.wire import SECRET
from sparkctl.wire.facts import Facts
from sparkctl.wire.ranks import Labels, RankSpec, Unloader, input_path, rank_id, secret_path

ANY_ADDRESS = ("0.0.0.0", "::")


@dataclass(frozen=True)
class RankPlan:
    node: str
    spec: RankSpec
    argv: tuple[str, ...]
    """The engine's own, also where `spec` wraps it in a `docker run`."""
    env: dict[str, str]
    reasons: dict[str, str]
    """Where each derived flag and variable came from."""
    address: str
    """Where its HTTP server is reached."""
    key: str | None
    from_kept_copy: bool
    image: str | None = None


def fabric_of(placed: PlacedWorkload, facts: Mapping[str, Facts]) -> Fabric:
    return plan_fabric([(node, facts[node.name]) for node in placed.nodes if node.name in facts])


def plan_group(
    group: Group, facts: Mapping[str, Facts], cluster: str, generation: int, *, pinned: bool = True
) -> list[RankPlan]:
    """`pinned` says how the facts were asked for: for a stored release, or for a profile."""
    placed = group.workload
    labels = (Labels(cluster, placed.name, placed.identity, generation, rank) for rank in group.ranks)
    fabric = fabric_of(placed, facts)
    return [_Rank(placed, facts, fabric, own, {}, pinned).plan() for own in labels]


def plan_item(
    job: PlacedWorkload, facts: Mapping[str, Facts], labels: Labels, job_id: str, text: str
) -> RankPlan:
    state_dir = facts[job.node_names[labels.rank]].login.state_dir
    values = {"job_id": job_id, "item": text, "item_number": str(labels.item)}
    values["shard_file"] = input_path(state_dir, rank_id(labels))
    return _Rank(job, facts, fabric_of(job, facts), labels, values, pinned=True).plan()


class _Rank:
    def __init__(
        self,
        placed: PlacedWorkload,
        facts: Mapping[str, Facts],
        fabric: Fabric,
        labels: Labels,
        job: Mapping[str, str],
        pinned: bool,
    ) -> None:
        self.placed, self.labels, self.rank = placed, labels, labels.rank
        self.node = placed.nodes[self.rank]
        self.facts = facts[self.node.name]
        self.login = self.facts.login
        self.settings = placed.of_rank(self.rank)
        self.needs: Needs = needs_of(placed, self.rank, self.login, pinned=pinned)
        self.model = model_for(placed, self.needs, self.facts)
        self.heads_folders = self._heads_folders(facts, pinned)
        self.fabric = fabric
        self.build = found(self.needs.build, self.facts)
        self.member = self._member(facts)
        self.values, self.job = self._placeholders() | dict(job), job
        self.cache = caches.cache_folder(placed, self.rank, self.needs, self.facts)
        self.account = container.account_for(placed, self.rank, self.login)
        self.reasons: dict[str, str] = {}

    def plan(self) -> RankPlan:
        argv, script_env = self._argv()
        env = self._env() | script_env
        name = rank_id(self.labels)
        whole = self._after_ray(argv, env) if self.placed.on_ray and not self.rank else argv
        if image := self.settings.build.image:
            image = self.build.location or image
            outer = container.docker_run(
                self.placed,
                self.member,
                self.labels,
                self.login,
                container.Contents(
                    replace(self.build, location=image), self.model, self.heads_folders, self.cache
                ),
                whole,
                env,
            )
            run, run_env, cwd = outer.argv, outer.env, None
        else:
            run, run_env, cwd = whole, env, working_folder(self.settings, self.login)
        address = management(self.facts)[1] if self.member.host in ANY_ADDRESS else self.member.host
        engine = self.placed.engine
        spec = RankSpec(
            id=name,
            labels=self.labels,
            argv=tuple(run),
            env=run_env,
            cwd=cwd,
            container=container.name_of(self.labels) if image else None,
            weights=self.model.files,
            baseline=self.facts.baseline,
            unloader=Unloader(engine.name, address, self.member.port) if engine.unloads else None,
            cache=self.cache,
            folders=self.account.folders if self.account else (),
            files={self.account.passwd: self.account.entries} if self.account else {},
        )
        return RankPlan(
            self.node.name,
            spec,
            tuple(argv),
            env,
            self.reasons,
            address,
            self._key(argv, env),
            self.build.kept,
            image,
        )

    def _member(self, facts: Mapping[str, Facts]) -> RankSetting:
        placed, settings = self.placed, self.settings
        alone = not placed.is_group
        from_hub = self.needs.model is not None and self.needs.model.kind == "hub-model"
        has_key = API_KEY in placed.secret_files(self.rank)
        host, why_this_host = self._host()
        return RankSetting(
            workload=settings,
            rank=0 if alone else self.rank,
            fabric=plan_fabric([(self.node, self.facts)]) if alone else self.fabric,
            memory=(self.facts.memory,) if alone else tuple(facts[name].memory for name in placed.node_names),
            host=host,
            why_this_host=why_this_host,
            port=placed.port or 0,
            rendezvous_port=placed.rendezvous_port,
            model=self._model_path(),
            model_id=(settings.model or "").partition("@")[0] if from_hub else None,
            key_path=secret_path(self.login.state_dir, rank_id(self.labels), API_KEY) if has_key else None,
            image_env=self.build.variables,
            installed_models=installed_models(placed, self.facts),
        )

    def _heads_folders(self, facts: Mapping[str, Facts], pinned: bool) -> dict[str, str]:
        """Map rank 0's model folders to this node's. Ray's workers use rank 0's path, and the homes may differ."""
        if not (self.placed.on_ray and self.rank):
            return {}
        head = facts[self.placed.node_names[0]]
        theirs = found(needs_of(self.placed, 0, head.login, pinned=pinned).model, head)
        pairs = zip(theirs.folders, self.model.folders, strict=False)
        return {target: own for target, own in pairs if target not in self.model.folders}

    def _host(self) -> tuple[str, str]:
        host = self.settings.host
        if host == "localhost" or (host is None and self.placed.engine.has_no_key):
            return loopback(self.facts), "host" if host else "loopback, since this engine has no API key"
        # One address of the head's cannot be bound on the other nodes.
        if host and (host in (*ANY_ADDRESS, "127.0.0.1") or not self.placed.is_worker(self.rank)):
            return host, "host"
        return management(self.facts)[1], "the node's management address"

    def _model_path(self) -> str:
        model = self.settings.model or ""
        if not is_path(model):
            return self.model.location or model
        path = on_node(model, self.settings, self.login)
        return path if mounted_from(path, self.settings, self.login) else self.model.location or path

    def _placeholders(self) -> dict[str, str]:
        links = self.fabric.links
        link = next(link for link in links if link.node == self.node.name)
        values = {
            "rank": self.rank,
            "world_size": len(self.placed.nodes),
            "head_addr": links[0].address,
            "node_addr": link.address,
            "node_addrs": ",".join(peer.address for peer in links),
            "workers": ",".join(f"{peer.address}:{self.member.rendezvous_port}" for peer in links[1:]),
            "rendezvous_port": self.member.rendezvous_port,
            "iface": link.interface,
            "hcas": ",".join(link.hcas),
            "gid_index": link.gid_index,
            "host": self.member.host,
            "port": self.member.port,
            "model": self.member.model,
            "api_key_file": self.member.key_path or "",
            **{f"vars.{name}": value for name, value in self.placed.vars.items()},
        }
        return {name: str(value) for name, value in values.items()}

    def _word(self, word: Any) -> str:
        fill = placeholders.fill if isinstance(word, str) else placeholders.fill_json
        return fill(word, self.values, self.login.home)

    def _argv(self) -> tuple[list[str], dict[str, str]]:
        command, args = self.settings.command, [self._word(word) for word in self.settings.args]
        entrypoint = self.settings.docker.entrypoint if self.settings.build.image else ()
        named = [] if entrypoint == KEEP_ENTRYPOINT else list(entrypoint)
        if isinstance(command, Script):
            script, variables = placeholders.fill_script(command.shell, self.values)
            return [*named, SHELL, "-c", script, *([SHELL, *args] if args else [])], variables
        if command:
            words, variables = self._command(command)
            return [*named, *words, *args], variables
        if self.placed.on_ray and self.rank:
            flags = self._derived_flags(ray.worker_flags(self.member), args)
            return [*named[:-1], *ray_of(self.settings, self.login), "start", *flags, *args], {}
        engine = self.placed.engine
        if self.needs.program:
            named = [found(self.needs.program, self.facts).location or self.needs.program.name]
        program = [] if entrypoint == KEEP_ENTRYPOINT else engine.program(named, self.member.rank)
        return [*program, *engine.verb(), *self._derived_flags(engine.flags(self.member), args), *args], {}

    def _after_ray(self, argv: list[str], env: Mapping[str, str]) -> list[str]:
        """Put the start of Ray before the engine, but inside the entrypoint, which may be what installs Ray."""
        around = self.settings.docker.entrypoint[:-1] if self.settings.build.image else ()
        self.reasons["ray start --head"] = "runs first, and the engine starts once every node has joined"
        return [*around, *ray.head(ray_of(self.settings, self.login), self.member, env), *argv[len(around) :]]

    def _command(self, command: tuple[Any, ...]) -> tuple[list[str], dict[str, str]]:
        words, variables = [self._word(word) for word in command], dict[str, str]()
        if self.build.kept and self.needs.program == self.needs.build:
            words[0] = self.build.location or words[0]
        if placeholders.runs_a_script(words):
            words[2], variables = placeholders.fill_script(str(command[2]), self.values)
        return words, variables

    def _derived_flags(self, flags: list[Flag], args: list[str]) -> list[str]:
        words = []
        for flag in flags:
            shown = shlex.join(map(masked, flag.words))
            if find(args, *flag.names) is None:
                words += flag.words
                self.reasons[shown] = flag.why
            else:
                differs = find(args, *flag.names) != flag.value
                self.reasons[flag.names[0]] = "yours, from `args`" + f", in place of {shown}" * differs
        return words

    def _env(self) -> dict[str, str]:
        env = {}
        for variable in (
            *self._base_env(),
            *self._job_env(),
            *self._cache_env(),
            *self.placed.engine.env(self.member),
        ):
            env[variable.name], self.reasons[variable.name] = variable.value, variable.why
        for name, value in self.settings.env.items():
            if name in env:
                self.reasons[name] = f"yours, from `env`, in place of {masked(env[name])}"
            env[name] = f"{SECRET}env-{name}" if isinstance(value, SecretFile) else self._word(value)
        if self.build.kept and self.settings.build.keep:
            # The copy's own libraries, ahead of the rebuilt ones that its run path names.
            folder = posixpath.dirname(self.build.location or "")
            env["LD_LIBRARY_PATH"] = ":".join(
                filter(None, [folder, f"{folder}/../lib", env.get("LD_LIBRARY_PATH")])
            )
            self.reasons["LD_LIBRARY_PATH"] = "the kept copy of `build.keep` comes first"
        return env

    def _job_env(self) -> list[Variable]:
        """A share of the lines is in its file alone, since it may be larger than a variable can be."""
        names = ("job_id", "item_number", *(() if is_sharded(self.settings) else ("item",)))
        given = (name for name in names if self.job.get(name))
        return [
            Variable(f"SPARKCTL_{name.upper()}", self.job[name], f"the job's ${{{name}}}") for name in given
        ]

    def _cache_env(self) -> list[Variable]:
        """Point the compilers at the kept cache, unless the image names a cache of its own, which it may have
        filled.
        """
        variables = caches.cache_variables(self.placed, self.rank, self.cache) if self.cache else []
        return [variable for variable in variables if variable.name not in self.member.image_env]

    def _base_env(self) -> list[Variable]:
        env = [Variable("PYTHONUNBUFFERED", "1", "so that the log is written as it happens")]
        if not self.settings.build.image:
            account = {"HOME": self.login.home, "USER": self.login.user, "LOGNAME": self.login.user}
            account |= {"LANG": "C.UTF-8"}
            env += [Variable(name, value, "the node's account") for name, value in account.items()]
            env += activated(self.login, found(self.needs.program, self.facts), self.build)
            env.append(
                Variable(
                    "SPARKCTL_RANK",
                    rank_id(self.labels),
                    "marks the rank's processes, so that any that are left behind can be found",
                )
            )
        elif (
            self.member.model_id
            and self.model.folders
            and not {"HF_HOME", "HF_HUB_CACHE"} & set(self.settings.env)
        ):
            env.append(Variable("HF_HUB_CACHE", self.model.folders[0], "the node's cache, mounted read-only"))
        return env

    def _key(self, argv: list[str], env: dict[str, str]) -> str | None:
        """What a probe must present, however the user gave it to the engine."""
        engine = self.placed.engine
        given = [self.member.key, find(argv, *engine.key_flags), *map(env.get, engine.key_variables)]
        return next(filter(None, given), None)


def masked(text: str) -> str:
    return "<secret>" if text.startswith(SECRET) else text
