"""SmolLM2-135M-Instruct as a GGUF file. llama.cpp's own converter needs PyTorch; this one needs NumPy."""

import json

from tests.lab.pieces.cache import Piece

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILE_NAME = "smol.gguf"
CONVERSION = 1  # raise this when the conversion changes


def read_tensors(file):
    """Yield the name and float32 values of each tensor in a safetensors file of bfloat16."""
    import numpy

    content = file.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:data_start])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        begin, end = (data_start + offset for offset in entry["data_offsets"])
        upper_halves = numpy.frombuffer(content[begin:end], dtype="<u2")
        yield name, (upper_halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def interleave_rotary_pairs(weights, heads):
    """Transformers stores a head's two rotary halves one after the other; llama.cpp wants them in pairs."""
    halves = weights.reshape(heads, 2, -1, weights.shape[-1])
    return halves.transpose(0, 2, 1, 3).reshape(weights.shape)


def write_architecture(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_weights(writer, config, file):
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for source_name, weights in read_tensors(file):
        name = names.get_name(source_name, try_suffixes=[".weight"])
        if ".q_proj." in source_name:
            weights = interleave_rotary_pairs(weights, config["num_attention_heads"])
        elif ".k_proj." in source_name:
            weights = interleave_rotary_pairs(weights, config["num_key_value_heads"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, eight_bits), raw_dtype=eight_bits)


def write_vocabulary(writer, source):
    import gguf

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)  # merges, special ids, chat template
    writer.add_add_bos_token(False)


def build(workshop):
    # Imported here so that a run with a warm cache does not pay for them.
    import gguf
    import huggingface_hub

    source = workshop.scratch
    huggingface_hub.snapshot_download(
        REPOSITORY, local_dir=source, allow_patterns=["*.json", "model.safetensors"]
    )
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(workshop.out / FILE_NAME, "llama")
    write_architecture(writer, config)
    write_vocabulary(writer, source)
    write_weights(writer, config, source / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


PIECE = Piece("model", (REPOSITORY, CONVERSION), build)
