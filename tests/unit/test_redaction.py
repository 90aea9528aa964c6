import pytest

from sparkctl.evidence.redaction import Redactor, named_secrets


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("non-default args: {'api_key': ['abc'], 'port': 8000}", "abc"),
        ("ServerArgs(api_key='abc', port=1)", "abc"),
        ('{"hf_token": "abc"}', "abc"),
        ("vllm serve m --api-key abc --port 1", "abc"),
        ("HF_TOKEN=abc python", "abc"),
        ("Authorization: Bearer abcdefgh", "abcdefgh"),
        ("using hf_" + "a" * 30, "aaaa"),
        ("https://me:abc@host/x", "abc"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n-----END OPENSSH PRIVATE KEY-----", "abc"),
        ("usb 1-1: SerialNumber: 0123", "0123"),
        ('DGX_SERIAL_NUMBER="0123"', "0123"),
        ("link/ether 4c:bb:47:2a:00:01 brd", "4c:bb"),
        ("fe80:0000:0000:0000:4ebb:47ff:fe2a:0001", "4ebb"),
        ("line two of a key", "line two"),
    ],
)
def test_secrets_and_serial_numbers_go(text, secret):
    assert secret not in Redactor(["first line\nline two"]).text(text)


@pytest.mark.parametrize(
    "text",
    [
        "GPU KV cache size: 3,512,256 tokens; max_num_batched_tokens=8192 --tokenizer x api_key=None",
        "mlx5_core 0000:01:00.0 enp1s0f0np0: Link up at 12:00:07",
        "0000:0000:0000:0000:0000:ffff:c0a8:640a",
        "--api-key-file /run/it, and a key",
    ],
)
def test_evidence_stays(text):
    assert Redactor(["key"]).text(text) == text


def test_a_name_gives_away_a_secret_of_any_length():
    document = {
        "env": {"HF_TOKEN": "a"},
        "args": ["--api-key", "b", "--hf-token=c", "key", "d"],
        "kv_tokens": ">=3",
    }
    assert list(named_secrets(document)) == ["a", "b", "c"]
    assert Redactor([]).document(document) == {
        "env": {"HF_TOKEN": "REDACTED"},
        "args": ["--api-key", "REDACTED", "--hf-token=REDACTED", "key", "d"],
        "kv_tokens": ">=3",
    }
