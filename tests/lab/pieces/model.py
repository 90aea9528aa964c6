"""GPT-2 as a GGUF file that can chat. llama.cpp's own converter needs PyTorch; this one needs NumPy."""

import json

from tests.lab.pieces.cache import Piece

REPOSITORY = "openai-community/gpt2"
FILE_NAME = "gpt2.gguf"
CONVERSION = 1  # raise this when the conversion changes

# GPT-2 only continues text. After two examples it answers in their form, and a line's end ends its turn.
CHAT_TEMPLATE = """\
Q: What is the capital of Italy?
A: Rome
Q: What is the capital of Japan?
A: Tokyo
{% for message in messages %}\
{{ 'A' if message.role == 'assistant' else 'Q' }}: {{ message.content }}
{% endfor %}\
{% if add_generation_prompt %}A:{% endif %}"""
NEWLINE = "Ċ"  # as the vocabulary spells it


def read_tensors(file):
    """Yield the name and values of each tensor in a safetensors file of float32."""
    import numpy

    content = memoryview(file.read_bytes())
    data_start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(bytes(content[8:data_start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        begin, end = (data_start + offset for offset in entry["data_offsets"])
        yield name, numpy.frombuffer(content[begin:end], dtype="<f4").reshape(entry["shape"])


def write_architecture(writer, config):
    writer.add_context_length(config["n_positions"])
    writer.add_block_count(config["n_layer"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def write_weights(writer, config, file):
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for source_name, weights in read_tensors(file):
        if source_name.endswith(".attn.bias"):  # the causal mask, which llama.cpp makes itself
            continue
        name = names.get_name(source_name, try_suffixes=[".weight", ".bias"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
            continue
        if name.startswith("blk."):  # GPT-2 stores its layers' matrices transposed
            weights = weights.T.copy()
        writer.add_tensor(name, gguf.quantize(weights, eight_bits), raw_dtype=eight_bits)


def write_vocabulary(writer, source):
    import gguf

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)  # merges and special ids
    writer.add_add_bos_token(False)
    writer.add_eot_token_id(tokens.index(NEWLINE))
    writer.add_chat_template(CHAT_TEMPLATE)


def build(workshop):
    # Imported here so that a run with a warm cache does not pay for them.
    import gguf
    import huggingface_hub

    source = workshop.scratch
    huggingface_hub.snapshot_download(
        REPOSITORY, local_dir=source, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]
    )
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(workshop.out / FILE_NAME, "gpt2")
    write_architecture(writer, config)
    write_vocabulary(writer, source)
    write_weights(writer, config, source / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


PIECE = Piece("model", (REPOSITORY, CONVERSION, CHAT_TEMPLATE), build)
