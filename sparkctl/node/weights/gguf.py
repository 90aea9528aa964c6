"""Whether a GGUF file holds all the tensors that its header lists, and what shape its model has."""

import math
import struct
from typing import Any, BinaryIO, NamedTuple

# A vocabulary takes about 10 MB. The limits bound the time that a damaged count can cost.
MAX_HEADER_BYTES = 128 * 2**20
MAX_KEYS = MAX_TENSORS = 100_000
MAX_STRINGS = 4_000_000
STRING, ARRAY = 8, 9
WIDTHS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
# By the number of values in a block: each ggml type, and the bytes of its block.
BLOCK_BYTES = (
    (1, {0: 4, 1: 2, 24: 1, 25: 2, 26: 4, 27: 8, 28: 8, 30: 2}),  # floats and integers
    (32, {2: 18, 3: 20, 6: 22, 7: 24, 8: 34, 20: 18, 39: 17}),
    (64, {40: 36}),
    (256, {10: 84, 11: 110, 12: 144, 13: 176, 14: 210, 15: 292}),  # K-quants
    (256, {16: 66, 17: 74, 18: 98, 19: 50, 21: 110, 22: 82, 23: 136, 29: 56}),  # I-quants
    (256, {34: 54, 35: 66}),  # ternary
)
# Of other types, which forks add, only the start is checked.
BLOCKS = {kind: (values, size) for values, sizes in BLOCK_BYTES for kind, size in sizes.items()}
SHAPE_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "vocab_size": "vocab_size",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "v_head_dim",
    "attention.sliding_window": "sliding_window",
    "attention.kv_lora_rank": "kv_lora_rank",
    "rope.dimension_count": "qk_rope_head_dim",
    "full_attention_interval": "full_attention_interval",
    "ssm.state_size": "ssm_state_size",
    "ssm.inner_size": "ssm_inner_size",
}
MAX_LAYERS = 512
ABSURD = "has a GGUF header that makes no sense"


class Split(NamedTuple):
    number: int
    """From 1, as in the file's name."""
    of: int


def check(file: BinaryIO, size: int) -> Split | None:
    """Raises ValueError with what is wrong."""
    header = _Header(file, size)
    if (magic := header.take(4)) != b"GGUF":
        raise ValueError("is a Git LFS pointer, not weights" if magic == b"vers" else "has no GGUF header")
    version, tensors, keys = struct.unpack("<IQQ", header.take(20))
    if 3 < version < 16:
        return None  # a later format is for the engine to judge
    if version not in (2, 3) or tensors > MAX_TENSORS or keys > MAX_KEYS:
        raise ValueError(ABSURD)
    values = {header.text(): header.value() for _ in range(keys)}
    end = max((header.tensor_end() for _ in range(tensors)), default=0)
    alignment = values.get(b"general.alignment") or 32
    if tensors and size < (whole := header.position + -header.position % alignment + end):
        raise ValueError(f"is cut short: {size:,} bytes, not {whole:,}")
    number, count = values.get(b"split.no"), values.get(b"split.count")
    return Split(number + 1, count) if count and number is not None else None


def shape_of(file: BinaryIO, size: int) -> dict[str, Any]:
    """Read the model's settings, under the keys of a `config.json`. They come before its vocabulary."""
    header, shape = _Header(file, size), dict[str, Any]()
    magic, _, _, keys = struct.unpack("<4sIQQ", header.take(24))
    for _ in range(min(keys, MAX_KEYS) if magic == b"GGUF" else 0):
        family, _, key = header.text().decode(errors="replace").partition(".")
        if family == "tokenizer" and shape:
            break
        if (value := header.numbers()) is not None and key in SHAPE_KEYS:
            shape[SHAPE_KEYS[key]] = value
    return shape | {"is_gguf": True} if shape else {}


class _Header:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self._strings = self.position = 0

    def take(self, count: int) -> bytes:
        self._advance(count)
        if len(data := self._file.read(count)) < count:
            raise ValueError("shrank while it was read")
        return data

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def text(self) -> bytes:
        if (length := self.number(8)) > 65535:
            raise ValueError(ABSURD)
        return self.take(length)

    def value(self) -> int | None:
        """Read a value, and return it if it is a single number. Anything else is skipped."""
        return value if isinstance(value := self.numbers(), int) else None

    def numbers(self) -> int | list[int] | None:
        """Read a value, and return it if it is a number or has one for each layer."""
        if (kind := self.number(4)) in WIDTHS:
            return self.number(WIDTHS[kind])
        kind, count = (self.number(4), self.number(8)) if kind == ARRAY else (kind, 1)
        if kind in WIDTHS and count <= MAX_LAYERS:
            return [self.number(WIDTHS[kind]) for _ in range(count)]
        if kind in WIDTHS:
            self._advance(count * WIDTHS[kind])
            self._file.seek(self.position)
        elif kind == STRING:
            self._skip_strings(count)
        else:
            raise ValueError(ABSURD)
        return None

    def tensor_end(self) -> int:
        self.text()
        if (dimensions := self.number(4)) > 8:
            raise ValueError(ABSURD)
        *shape, kind, offset = struct.unpack(f"<{dimensions}QIQ", self.take(8 * dimensions + 12))
        block, width = BLOCKS.get(kind, (1, 0))
        return int(offset + math.prod(shape) // block * width)

    def _skip_strings(self, count: int) -> None:
        self._strings += count
        if self._strings > MAX_STRINGS:
            raise ValueError(ABSURD)
        # Hundreds of thousands of tokens pass through here, so it calls no method of ours.
        read, position, limit = self._file.read, self.position, min(self._size, MAX_HEADER_BYTES)
        for _ in range(count):
            length = int.from_bytes(read(8), "little")
            position += 8 + length
            if position > limit:
                break
            read(length)
        self._advance(position - self.position)

    def _advance(self, count: int) -> None:
        self.position += count
        if self.position > MAX_HEADER_BYTES:
            raise ValueError(ABSURD)
        if self.position > self._size:
            raise ValueError(f"is cut short inside its header: {self._size:,} bytes")
