"""The recipe's variables, less those that pin what differs between nodes and moves with a reboot."""

import re

from sparkctl.recipes.draft import Draft
from sparkctl.recipes.template import Character, Use, escaped, for_profile

# Each with the placeholder that gives its right value.
FABRIC_VARIABLES = {
    r"\w*_GID_INDEX": "gid_index",
    r"NCCL_IB_HCA|B12X_ROCE_HCA": "hcas",
    r"\w*_SOCKET_IFNAME|MN_IF_NAME|UCX_NET_DEVICES|OMPI_MCA_(?:btl|oob)_tcp_if_include": "iface",
    r"VLLM_HOST_IP|SGLANG_HOST_IP|NODE_IP|HOST_IP": "node_addr",
    r"MASTER_ADDR": "head_addr",
}
MODEL_CACHE = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")
RUNTIME_CACHE = "/cache/runtime"
AT_LAUNCH = {
    "model_path": "${model}",
    "num_nodes": "${world_size}",
    "node_rank": "${rank}",
    "node_host": "${node_addr}",
    "runtime_cache_dir": RUNTIME_CACHE,
}
FROM_THE_LAUNCHER = {
    "MN_IF_NAME": "${iface}",
    "SPARKRUN_MODEL_PATH": "${model}",
    "SPARKRUN_NUM_NODES": "${world_size}",
    "SPARKRUN_NODE_RANK": "${rank}",
    "SPARKRUN_NODE_HOST": "${node_addr}",
    "SPARKRUN_HEAD_HOST": "${head_addr}",
    "SPARKRUN_HEAD_IP": "${head_addr}",
}
"""What a recipe's own shell text may read."""
PLACEHOLDER = re.compile(r"\{(\{(?:config|launch)\.\w+\})\}|\{(config|launch)\.(\w+)\}")
SECRET = re.compile(r"(_TOKEN|_KEY|_SECRET|_PASSWORD)$")


def convert_env(draft: Draft) -> list[str]:
    """Returns the shell lines for variables that only the container can work out."""
    recipe, exports = draft.recipe, []
    env = ({} if recipe.is_eugr else dict(draft.runtime.env)) | _from_the_launcher(draft)
    if draft.runtime.engine == "command":
        env["HF_HUB_OFFLINE"] = "1"
    for name, value in ((str(name), str(value)) for name, value in recipe.env.items()):
        if _fabric_placeholder(name):
            draft.notes.append(
                f"{name}={value} is dropped; sparkctl reads the fabric of each node at each start"
            )
        elif name in MODEL_CACHE:
            draft.notes.append(f"{name}={value} is dropped; the model comes from the node's own cache")
        elif not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            draft.notes.append(f'"{name}" in `env` is dropped, since no variable can have that name')
        elif recipe.is_eugr and "$" in value:
            exports.append(f'export {name}="{value}"')
            draft.warnings.append(f"{name}={value} needs a shell, so `docker.entrypoint` sets it")
        else:
            env[name] = _template(draft, name, value)
            if "$" in value:
                draft.notes.append(f"the $ in {name} is plain text, as it was under sparkrun")
            elif value and SECRET.search(name):
                draft.warnings.append(
                    f"{name} is in plain text; write it as {{file: PATH}} to keep it secret"
                )
    draft.workload["env"] = env
    return exports


def _from_the_launcher(draft: Draft) -> dict[str, str]:
    recipe = draft.recipe
    known = FROM_THE_LAUNCHER | {"NODE_IP": "${node_addr}" if draft.workload.get("host") else "${host}"}
    shell_text = repr([recipe.command, recipe.defaults, recipe.pre_exec, recipe.is_eugr and recipe.env])
    read = dict.fromkeys(re.findall(r"\$\{?(\w+)", shell_text))
    for name in read:
        if name.startswith("SPARKRUN_") and name not in known and name not in recipe.env:
            draft.notes.append(f"${name} is not set; give it a value in `env`")
    return {name: known[name] for name in read if name in known}


def without_fabric_values(draft: Draft, script: str) -> str:
    """Give a script's fabric variables their placeholders, since an assignment cannot be cut out safely."""

    def replace(match: re.Match[str]) -> str:
        if not (placeholder := _fabric_placeholder(match[1])):
            return match[0]
        draft.notes.append(f"{match[0]} in the command is dropped for ${{{placeholder}}}, read at each start")
        return f"{match[1]}=${{{placeholder}}}"

    assignment = r"""(?<![^\s;(])(\w+)=(["']?)(?:[\w.,:=^-]+|\$\{vars\.\w+\})\2(?![^\s;])"""
    return re.sub(assignment, replace, script)


def _fabric_placeholder(name: str) -> str | None:
    return next((found for pattern, found in FABRIC_VARIABLES.items() if re.fullmatch(pattern, name)), None)


def _template(draft: Draft, variable: str, value: str) -> str:
    done, position = "", 0
    for match in PLACEHOLDER.finditer(value):
        done += escaped(value[position : match.start()]) + (match[1] or _filled(draft, variable, match))
        position = match.end()
    return done + escaped(value[position:])


def _filled(draft: Draft, variable: str, match: re.Match[str]) -> str:
    kind, name = match[2], match[3]
    if kind == "launch" and name in AT_LAUNCH:
        return AT_LAUNCH[name]
    if (text := draft.values.get(name)) is None:
        draft.notes.append(f"{match[0]} in {variable} has no value here, and stays as it is")
        return match[0]
    use = None if name == "model" else Use(name, text)
    return for_profile([Character(character, use) for character in text], draft.placeholder)
