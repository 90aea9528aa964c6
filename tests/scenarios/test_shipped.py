"""What a shipped profile or an example asks the owner to bring is missed before anything is stopped."""

import shutil

from tests.support.manual import examples
from tests.support.profiles import small


def test_what_is_still_to_be_brought_is_refused_while_the_old_model_serves(owner):
    owner.profile("trt", next(one.text for one in examples() if one.file == "profiles/trt-llm.yaml"))
    owner.profile("uneven", llm=small("vllm", nodes=2, args=["-pp", "3"]))
    owner.run("up", "gpt-oss")
    pids, home = owner.pids(), owner["spark-b"].home
    (home / "glm/topk-patch.py").unlink()
    for folder in (
        ".cache/huggingface/hub/models--incoai--GLM-5.3-Flash-DFlash2",
        "models/qwen38-csf-weights",
        "trtllm",
    ):
        shutil.rmtree(home / folder)

    for profile, reasons in {
        "glm-tp2": ["topk-patch.py", "GLM-5.3-Flash-DFlash2"],
        "qwen-tp2-vllm": ["qwen38-csf-weights"],
        "trt": ["trtllm-mn-entrypoint.sh", "trtllm/ssh"],
        "uneven": ["takes 3 GPUs, and its 2 nodes have 2"],
    }.items():
        said = owner.run("up", profile, exit=3).stderr
        assert [reason for reason in reasons if reason not in said] == [], said

    assert owner.pids() == pids
    assert "simulated" in owner.chat()
