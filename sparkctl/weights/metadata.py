"""Reads a model's settings and the size of its weights from the Hub, and none of the weights."""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, disable_progress_bars  # type: ignore[attr-defined]

from sparkctl.errors import ConfigError, SparkctlError
from sparkctl.node.weights import gguf
from sparkctl.node.weights.config import loaded_safetensors, parse
from sparkctl.node.weights.layout import splits_of
from sparkctl.plan.needs import QUANTISATION, ggufs_in

TIMEOUT = 60.0
# A GGUF's settings come before its vocabulary.
START_OF_A_GGUF = 2**20


def read_metadata(model: str) -> tuple[dict[str, Any], int]:
    """`model` is `org/name`, with an optional `:QUANTISATION` and `@revision`."""
    named = QUANTISATION.search(model)
    repository, _, revision = QUANTISATION.sub("", model).partition("@")
    api = huggingface_hub.HfApi()
    disable_progress_bars()
    try:
        commit = api.model_info(repository, revision=revision or None, timeout=TIMEOUT).sha or ""
        entries = api.list_repo_tree(repository, revision=commit, recursive=True)
        sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
        if named or not loaded_safetensors(list(sizes)):
            return _of_gguf(repository, commit, sizes, named[1] if named else None)
        return _config(repository, commit), _tensor_bytes(api, repository, commit, sizes)
    except SparkctlError:
        raise
    except Exception as error:  # its HTTP library, and so the errors, differ between versions
        raise SparkctlError(f"cannot read {repository} on the Hub: {_explain(error)}") from error


def _config(repository: str, commit: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="sparkctl-") as folder:
        try:
            file = huggingface_hub.hf_hub_download(
                repository, "config.json", revision=commit, cache_dir=folder
            )
        except errors.EntryNotFoundError:
            return {}
        return parse(json.loads(Path(file).read_bytes())).shape


def _tensor_bytes(api: huggingface_hub.HfApi, repository: str, commit: str, sizes: dict[str, int]) -> int:
    try:
        files = api.get_safetensors_metadata(repository, revision=commit).files_metadata.values()
    except errors.NotASafetensorsRepoError:  # its files have other names than `model`
        return sum(sizes[name] for name in loaded_safetensors(list(sizes)))
    return sum(
        end - start for file in files for start, end in (one.data_offsets for one in file.tensors.values())
    )


def _of_gguf(
    repository: str, commit: str, sizes: dict[str, int], quantisation: str | None
) -> tuple[dict[str, Any], int]:
    firsts = [
        name
        for name in sizes
        if name.endswith(".gguf") and "mmproj" not in name and splits_of(name)[0] == name
    ]
    if not firsts:
        raise SparkctlError(f"cannot size {repository}: it has neither safetensors nor GGUF weights")
    if len(chosen := ggufs_in(quantisation, firsts) if quantisation else firsts) != 1:
        raise ConfigError(
            f"name one model of {repository}, as in {repository}:Q4_K_M; it has {', '.join(firsts)}"
        )
    url = huggingface_hub.hf_hub_url(repository, chosen[0], revision=commit)
    headers = build_hf_headers() | {"Range": f"bytes=0-{START_OF_A_GGUF - 1}", "Accept-Encoding": "identity"}
    with huggingface_hub.get_session().stream(
        "GET", url, headers=headers, timeout=TIMEOUT, follow_redirects=True
    ) as reply:
        huggingface_hub.hf_raise_for_status(reply)
        start = next(reply.iter_bytes(START_OF_A_GGUF), b"")
    try:
        shape = gguf.shape_of(io.BytesIO(start), len(start))
    except ValueError:
        shape = {}
    return shape, sum(sizes.get(name, 0) for name in splits_of(chosen[0]))


def _explain(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms on the Hub, and set HF_TOKEN or run `hf auth login` here"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the Hub has no such model; correct `model`, or for a private one set HF_TOKEN here"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision; correct what follows @ in `model`"
    if isinstance(error, errors.HfHubHTTPError):
        return f"the Hub answered {error.response.status_code} {error.response.reason_phrase}"
    said = str(error).partition("\n")[0] or type(error).__name__
    return f"{said} (asking {huggingface_hub.constants.ENDPOINT} from this machine)"
