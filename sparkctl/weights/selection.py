"""Chooses which files of a repository to download."""

import fnmatch
import re
from collections.abc import Sequence

from sparkctl.errors import Refused
from sparkctl.node.weights.layout import SPLIT
from sparkctl.node.weights.structure import INDEX
from sparkctl.wire.artifacts import WEIGHTS

# The same weights for other runtimes, which can make a repository five times its useful size.
OTHER_FORMS = re.compile(
    r"(original|metal|onnx|openvino|coreml)/.*|consolidated.*\.pth?|.*\.(gguf|onnx|onnx_data|tflite)"
    r"|(pytorch_model.*\.bin|tf_model.*\.h5|flax_model.*\.msgpack|rust_model\.ot)(\.index\.json)?"
)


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
