"""The Hugging Face Hub. A download streams through this machine to a node, and the token stays here."""

import base64
import contextlib
import fnmatch
import re
from collections.abc import AsyncGenerator, Sequence

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

from sparkctl.errors import Refused
from sparkctl.node.weights.layout import SPLIT, is_inside
from sparkctl.node.weights.structure import INDEX
from sparkctl.remote.errors import AgentError
from sparkctl.remote.node import NodeClient
from sparkctl.weights.session import STALL_TIMEOUT
from sparkctl.wire.artifacts import WEIGHTS
from sparkctl.wire.weights import Append, File, ModelDestination, Written

# The same weights for other runtimes, which can make a repository five times its useful size.
OTHER_FORMS = re.compile(
    r"(original|metal|onnx|openvino|coreml)/.*|consolidated.*\.pth?|.*\.(gguf|onnx|onnx_data|tflite)"
    r"|(pytorch_model.*\.bin|tf_model.*\.h5|flax_model.*\.msgpack|rust_model\.ot)(\.index\.json)?"
)
CHUNK = 2**20
# The Hub does not serve its largest files in one answer.
MAX_RANGE_BYTES = 4 * 2**30
RETRY_DELAYS = (0, 1, 3, 10)
TIMEOUT = 60.0


def listing(repository: str, revision: str | None) -> tuple[str, list[File]]:
    """Ask the Hub for a revision's commit and files."""
    api = huggingface_hub.HfApi()
    try:
        commit = api.model_info(repository, revision=revision, timeout=TIMEOUT).sha or ""
        entries = list(api.list_repo_tree(repository, revision=commit, recursive=True))
    except Exception as error:  # its HTTP library, and so the errors, differ between versions
        raise Refused(f"cannot download {repository}: {explain(error)}") from error
    files = [
        File(entry.path, entry.size, (entry.lfs.sha256 if entry.lfs else entry.blob_id,))
        for entry in entries
        if isinstance(entry, RepoFile) and not re.search(r"(^|/)\.", entry.path)
    ]
    if not re.fullmatch("[0-9a-f]{40}", commit) or not all(is_inside(file.name) for file in files):
        raise Refused(f"cannot download {repository}: the Hub's list of its files makes no sense")
    return commit, files


def matching(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    return {name for pattern in patterns for name in fnmatch.filter(names, pattern)}


def choose(repository: str, names: Sequence[str], begun: set[str]) -> set[str]:
    """Choose the files that an engine needs. If the nodes have `begun` with some weights, add no others."""
    usual = set(names)
    if any(name.endswith(".safetensors") and "/" not in name for name in names):
        usual = {name for name in names if not OTHER_FORMS.fullmatch(name)}
    if any(name.endswith(WEIGHTS) for name in begun):
        return begun | {name for name in usual if not name.endswith(WEIGHTS) and not INDEX.fullmatch(name)}
    plain_ggufs = (name for name in usual if name.endswith(".gguf") and "mmproj" not in name)
    ggufs = {SPLIT.sub(r"\1-*.gguf", name) for name in plain_ggufs}
    if len(ggufs) > 1:
        raise Refused(f"{repository} holds several models; choose with --include: {', '.join(sorted(ggufs))}")
    return begun | usual


async def download(client: NodeClient, target: ModelDestination, file: File) -> Written:
    """Download the part of a file that the node lacks. Only failures without progress use up the attempts."""
    repository = target.need.name.partition("@")[0]
    url = huggingface_hub.hf_hub_url(repository, file.name, revision=target.commit)
    upload = await client.ask(Append(target, file), STALL_TIMEOUT)

    async def advance() -> None:
        nonlocal upload
        start = upload.offset
        try:
            async with contextlib.aclosing(_read(url, start, file.size)) as chunks:
                async for chunk in chunks:
                    request = Append(target, file, base64.b64encode(chunk).decode())
                    upload = await client.ask(request, STALL_TIMEOUT)
                    if upload.written:
                        return
            raise _Interrupted("the Hub sent too little")
        except _Interrupted:
            if upload.offset <= start:
                raise

    retrying = AsyncRetrying(
        retry=retry_if_exception_type(_Interrupted),
        wait=wait_chain(*map(wait_fixed, RETRY_DELAYS)),
        stop=stop_after_attempt(len(RETRY_DELAYS) + 1),
        reraise=True,
    )
    while upload.written is None:
        await retrying(advance)
    return upload.written


class _Interrupted(AgentError):
    """The download broke off, and another attempt may succeed."""


async def _read(url: str, start: int, size: int) -> AsyncGenerator[bytes, None]:
    last = min(size, start + MAX_RANGE_BYTES) - 1
    headers = build_hf_headers() | {"Range": f"bytes={start}-{last}", "Accept-Encoding": "identity"}
    try:
        async with (
            huggingface_hub.get_async_session() as session,
            session.stream("GET", url, headers=headers, timeout=TIMEOUT, follow_redirects=True) as response,
        ):
            huggingface_hub.hf_raise_for_status(response)
            surplus = 0 if response.status_code == 206 else start  # a mirror may ignore the range
            async for chunk in response.aiter_bytes(CHUNK):
                if len(chunk) > surplus:
                    yield chunk[surplus:]
                surplus = max(0, surplus - len(chunk))
    except Exception as error:  # as in `listing`
        is_final = isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404)
        raise (AgentError if is_final else _Interrupted)(explain(error)) from error


def explain(error: Exception) -> str:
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
