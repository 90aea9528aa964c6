"""`fit`'s estimates, against what engines have reported on owners' Sparks."""

import dataclasses
import json

import gguf
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.config.workload import Workload
from sparkctl.node import artifacts
from sparkctl.node.weights.config import parse
from sparkctl.policy.fit.estimate import EarlierStart, Subject, estimate, weights_in
from sparkctl.units import GIB
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.memory import Memory
from tests.support import weights

SPARK = Memory(int(121.7 * GIB), 115 * GIB, 115 * GIB)


def dense(layers, heads, kv_heads, head_dim, **more):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_dim}
    return {"num_hidden_layers": layers, **sizes, **more}


def gemma(repeats, global_heads):
    kinds = (["sliding_attention"] * 5 + ["full_attention"]) * repeats
    own = {"global_head_dim": 512, "num_global_key_value_heads": global_heads, "sliding_window": 1024}
    return {"text_config": dense(len(kinds), 16, 8, 256, layer_types=kinds, **own)}


def nemotron(attention, kv_heads, mamba, heads, dim):
    state = {
        "mamba_num_heads": heads,
        "mamba_head_dim": dim,
        "ssm_state_size": 128,
        "n_groups": 8,
        "conv_kernel": 4,
    }
    pattern = "*" * attention + "ME" * mamba
    return dense(
        len(pattern), 32, kv_heads, 128, hybrid_override_pattern=pattern, num_nextn_predict_layers=1, **state
    )


GDN = {
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
QWEN = {"text_config": dense(40, 16, 2, 256, full_attention_interval=4, **GDN)}
INDEX = {"index_topk": 2048, "index_topk_freq": 4, "index_skip_topk_offset": 3}
GLM = dense(78, 64, 64, 192, kv_lora_rank=512, qk_rope_head_dim=64, num_nextn_predict_layers=1, **INDEX)
MINIMAX = dense(62, 48, 8, 128)
MTP = ["--speculative-config", {"method": "mtp", "num_speculative_tokens": 3}]
SHORT = ["--max-model-len", "8K", "--max-num-batched-tokens", "4096"]
FP8, PACKED = ["--kv-cache-dtype", "fp8"], ["--kv-cache-dtype", "fp8_ds_mla"]
# The settings, the nodes, the cache in GiB, and the tokens that were reported, or the concurrency times the context.
PUBLISHED = {
    "Qwen2.5-1.5B": (dense(28, 12, 2, 128), "sglang", [], 1, 41.60, 1_557_709),
    "the same in fp8": (dense(28, 12, 2, 128), "sglang", ["--kv-cache-dtype=fp8_e4m3"], 1, 41.60, 3_113_713),
    "MiniMax-M2.7": (MINIMAX, "vllm", ["--max-model-len", "196608"], 2, 28.74, 240_816),
    "Gemma-4-26B": (gemma(5, 2), "vllm", SHORT, 1, 40.61, 35.75 * 8192),
    "Gemma-4-12B": (gemma(8, 1), "vllm", SHORT, 1, 69.53, 336_566),
    "Qwen3.6-35B": (QWEN, "vllm", ["--max-model-len", "131072"], 1, 47.55, 18.44 * 131_072),
    "Nemotron Nano": (
        nemotron(4, 8, 21, 96, 80),
        "vllm",
        [*FP8, "--max-model-len=49152"],
        1,
        103.39,
        216.94 * 49_152,
    ),
    "Nemotron Super": (
        nemotron(8, 2, 40, 128, 64),
        "vllm",
        [*FP8, *MTP, "--max-model-len=128K"],
        1,
        36.25,
        27.81 * 2**17,
    ),
    "GLM-5.3": (GLM, "vllm", PACKED, 4, 10.20, 202_944),
    "with MTP": (GLM, "vllm", [*PACKED, *MTP], 4, 10.20, 200_064),
    "GLM-5.2": (GLM, "vllm", ["--kv-cache-dtype=nvfp4_ds_mla", *MTP, "-dcp", "4"], 4, 8.61, 1_156_864),
}


def subject(config, gib=20, engine="vllm", args=(), reserve=None, **more):
    workload = Workload(engine=engine, model="org/name", args=list(args), memory={"reserve": reserve})
    return Subject(workload, parse(config).shape, int(gib * GIB), SPARK, **more)


@pytest.mark.parametrize("name", PUBLISHED)
def test_given_its_cache_a_published_start_is_matched(name):
    config, engine, args, nodes, gib, reported = PUBLISHED[name]

    found = estimate(subject(config, 1, engine, args, nodes=nodes, kv_bytes=int(gib * GIB)))

    # The fork that served GLM-5.2 packs a token into 368 bytes, and vLLM's own format has 352.
    assert found.kv_tokens == pytest.approx((reported, reported), rel=0.05 if name == "GLM-5.2" else 0.01)


@pytest.mark.parametrize(
    ("share", "loaded", "cache"),
    [(0.8, 48.5, 40.61), (0.8, 22.83, 69.53), (0.95, 64.69, 47.55), (0.95, 75.03, 36.25)],
)
def test_the_range_of_the_cache_holds_what_vllm_reported(share, loaded, cache):
    low, high = estimate(subject(MINIMAX, loaded, args=["--gpu-memory-utilization", str(share)])).kv_bytes

    assert low <= cache * GIB + GIB and cache * GIB <= high < low + 11 * GIB


@pytest.mark.parametrize(
    ("changes", "fits", "said"),
    [
        ({"gib": 120}, False, "weights alone"),
        ({"gib": 120, "nodes": 2}, True, ""),
        ({"gib": 120, "nodes": 3}, False, "cannot be split over 3"),
        ({"gib": 120, "nodes": 2, "context": 10**6}, False, "A context of 1,000,000 tokens does not fit"),
        ({"gib": 120, "nodes": 2, "context": 290_000}, None, "too close"),
        ({"gib": 120, "nodes": 2, "context": 290_000, "kv_dtype": "fp8"}, True, ""),
        ({"gib": 120, "nodes": 2, "reserve": "60GiB"}, False, "weights alone"),
    ],
)
def test_the_verdict(changes, fits, said):
    found = estimate(subject(MINIMAX, **changes))

    assert found.fits is fits and said in " ".join(found.notes)


@pytest.mark.parametrize(
    "unknown",
    [
        subject(MINIMAX, engine="flare"),
        subject(MINIMAX | {"compress_ratios": [4, 128]}),
        subject({"text_config": QWEN["text_config"] | {"indexer_n_heads": 4}}),
        subject(MINIMAX | {"layer_types": ["full_attention", "conv"]}),
        subject(QWEN, args=["-sc", json.dumps({"method": "dflash", "model": "org/drafter"})]),
        subject({"model_type": "new"}),
        subject(MINIMAX | {"block_configs": [{"attention": {"n_heads_in_group": 8}}]}),
        subject(MINIMAX | {"hybrid_layer_pattern": [0, 1], "sliding_window": 128}),
        subject(MINIMAX | {"attn_type_list": [0, 1]}),
        subject(MINIMAX | {"full_attn_idxs": [2, 5]}),
    ],
)
def test_without_a_formula_it_scales_from_earlier_starts_or_does_not_know(unknown):
    def reserving(gib):
        return unknown.settings.model_copy(
            update={"memory": unknown.settings.memory.model_copy(update={"reserve": gib * GIB})}
        )

    def tokens(*starts):
        earlier = [EarlierStart(reserving(gib), {}, count) for gib, count in starts]
        return estimate(dataclasses.replace(unknown, settings=reserving(22), earlier=earlier)).kv_tokens

    assert tokens() is None and estimate(unknown).kv_bytes_per_token is None
    assert tokens((22, 4_000_000)) == (3_600_000, 4_400_000)
    assert tokens((16, 5_200_000), (28, 3_600_000)) == pytest.approx((0.9 * 4.4e6, 1.1 * 4.4e6))
    low, high = tokens((28, 3_600_000))
    assert low < 3_600_000 * 70 / 64 < high


@pytest.mark.parametrize(("family", "sliding"), [("gemma2", 1), ("gemma3_text", 5)])
def test_a_gemma_that_does_not_list_its_layers_still_has_full_ones(family, sliding):
    config = dense(48, 16, 8, 256, model_type=family, sliding_window=1024, max_position_embeddings=8192)
    kinds = (["sliding_attention"] * sliding + ["full_attention"]) * (48 // (sliding + 1))

    found = estimate(subject(config, context=100_000))

    assert found == estimate(subject(config | {"layer_types": kinds}, context=100_000))
    assert "longest context is 8,192" in found.notes[0]


def test_the_speed_at_best_is_above_what_a_spark_reached_and_not_far():
    experts = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    qwen = dense(48, 32, 4, 128, hidden_size=2048, vocab_size=151_936, **experts)

    assert 61 < estimate(subject(qwen, 30.25, "llama.cpp")).tokens_per_second < 61 / 0.7


KEYS = [
    *GLM,
    *QWEN["text_config"],
    *nemotron(1, 1, 1, 1, 1),
    *gemma(1, 1)["text_config"],
    "num_experts",
    "hidden_size",
]
SCALARS = st.integers(-2, 70) | st.sampled_from([None, True, 10**30, 1.5, "", "M*", "sliding_attention"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from([GLM, MINIMAX, QWEN["text_config"]]),
    st.dictionaries(st.sampled_from(KEYS), SCALARS | st.lists(SCALARS, max_size=3), max_size=6),
)
def test_no_config_breaks_an_estimate_since_every_launch_makes_one(config, changes):
    tokens = estimate(subject(config | changes, nodes=2)).kv_tokens

    assert tokens is None or 0 <= tokens[0] <= tokens[1]


def write_gguf(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(32)
    writer.add_context_length(8192)
    writer.add_embedding_length(4096)
    writer.add_head_count(32)
    writer.add_head_count_kv([8] * 32)
    writer.add_token_list(["a", "b"])
    writer.add_tensor("weight", numpy.zeros(1024, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_node_reads_the_shape_and_only_the_weights_that_are_loaded(tmp_path):
    files = {"config.json": json.dumps(MINIMAX).encode(), "model.safetensors": weights.safetensors(5000)}
    weights.write(tmp_path / "folder", files | {"pytorch_model.bin": bytes(9000)})
    folder, file = (
        artifacts.find(ArtifactQuery("model", str(path)))
        for path in (tmp_path / "folder", write_gguf(tmp_path / "a.gguf"))
    )

    assert folder.config.shape == MINIMAX and weights_in(folder) == len(files["model.safetensors"])
    quantised = Workload(engine="llama.cpp", model="a.gguf", args=["-ctk", "q8_0"])
    found = estimate(Subject(quantised, file.config.shape, weights_in(file), SPARK))
    assert (found.kv_bytes_per_token, found.context) == (32 * 8 * 2 * 128 * 34 // 32, 8192)
