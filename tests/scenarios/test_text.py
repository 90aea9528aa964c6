"""Users' text stays text, and any program can be a workload."""

import json
import re
import stat
from pathlib import Path

import yaml

from tests.support.profiles import IMAGES
from tests.support.waiting import wait_until

AWKWARD = [
    '{"method":"mtp","nested":{"a b":[1, 2]}}',
    "two  spaces ",
    'it\'s "quoted"',
    "$(touch pwned) `touch pwned` $HOME ; touch pwned",
    "back\\slash\nand a newline",
    "",
    "-",
    "%h naïve ☃",
]
# Says what it was given, and stays.
REPORT = "import json,os,sys,signal; print(json.dumps([sys.argv[1:], dict(os.environ)])); signal.pause()"


def reports(owner):
    return [json.loads(log["lines"][0]) for log in owner.json("logs")["logs"]]


def test_text_reaches_every_rank_byte_for_byte_and_a_log_loses_only_its_secret_and_its_middle(owner):
    (owner.home / "token").write_text("hf_secret value\n")
    workload = {
        "engine": "command",
        "nodes": 2,
        "group": True,
        "command": ["python3", "-c", REPORT],
        "args": [*AWKWARD, "${vars.text}", "$${rank}", {"rank": "${rank}", "text": "${vars.text}"}],
        "env": {"TEXT": AWKWARD[3], "LINES": AWKWARD[4], "TOKEN": {"file": "../token"}},
        "ready": {"log": "TEXT"},
        "workers": {"ready": {"log": "TEXT"}},
    }
    text = AWKWARD[2] + AWKWARD[3] + " ${port}"
    script = {"shell": """exec python3 -c "$1" ${vars.text} "in ${vars.text}" 'in ${vars.text}' ${rank}"""}
    for changes in ({}, {"build": {"image": IMAGES["sglang"]}}, {"command": script, "args": [REPORT]}):
        owner.profile("it", yaml.safe_dump({"vars": {"text": text}, "workloads": {"w": workload | changes}}))
        owner.run("up", "it")

        for rank, (argv, env) in enumerate(reports(owner)):
            if "command" in changes:
                assert argv == [text, f"in {text}", f"in {text}", str(rank)]
            else:
                assert argv[:-1] == [*AWKWARD, text, "${rank}"]
                assert json.loads(argv[-1]) == {"rank": rank, "text": text}
            assert (env["TEXT"], env["LINES"], env["TOKEN"]) == (AWKWARD[3], AWKWARD[4], "<secret>")
    (secret,) = owner["spark-b"].home.glob(".local/state/sparkctl-node/ranks/*/secrets/*")
    assert (secret.read_text(), stat.S_IMODE(secret.stat().st_mode)) == ("hf_secret value", 0o600)
    assert not list(owner.cluster.folder.rglob("pwned"))

    a_huge_log_keeps_its_start_and_its_end(owner)


def a_huge_log_keeps_its_start_and_its_end(owner):
    flood = 'echo "first $TOKEN"; yes 0123456789abcdef | head -c 100000000; echo; echo "last $TOKEN"; exec sleep 600'
    owner.profile(
        "it",
        flood={
            "engine": "command",
            "command": {"shell": f"until [ -e go ]; do sleep 0.1; done; {flood}"},
            "env": {"TOKEN": {"file": "../token"}},
        },
    )
    owner.run("up", "it")
    (owner["spark-a"].home / "go").touch()
    (log,) = owner["spark-a"].home.glob(".local/state/sparkctl-node/ranks/*flood*/log")

    wait_until(
        lambda: log.stat().st_size > 10**8 and log.stat().st_blocks * 512 < 70 * 2**20,
        "the log to be trimmed",
    )

    wait_until(lambda: owner.json("logs", "-n", 1)["logs"][0]["lines"] == ["last <secret>"], "its last line")
    owner.run("down")
    kept = log.read_bytes()
    assert kept.startswith(b"first <secret>\n")
    assert kept.endswith(b"\nlast <secret>\n")
    assert len(kept) < 70 * 2**20


def test_any_program_can_be_a_workload_whose_copies_start_and_fail_alone(owner):
    serve = ["python3", "-m", "http.server", "--bind", "${host}", "${port}"]
    copies = {"engine": "command", "nodes": "all", "command": serve, "port": 8080, "ready": {"http": "/"}}
    owner.profile("it", web=copies | {"workers": {"command": ["python3", "-c", "exit('no good')"]}})

    result = owner.json("up", "it", exit=1)

    assert "cannot start web@spark-b" in result["error"]
    assert [rank["state"] for rank in result["workloads"][0]["ranks"]] == ["ready", "stopped"]
    owner.profile("it", web=copies)
    assert owner.json("up", "it")["workloads"][0]["endpoints"] == [
        f"http://{s.address}:8080" for s in owner.sparks
    ]

    # The manual's examples for other engines launch as they are written.
    manual = (Path(__file__).parents[2] / "docs/reference/engines.md").read_text()
    examples = dict(re.findall(r"```yaml\n# profiles/([\w-]+)\.yaml\n(.*?)```", manual, re.DOTALL))
    for name in ("trt-llm", "tensorfold", "velo"):
        owner.profile(name, examples[name])
        assert owner.json("up", name)["state"] == "ready"
        assert "simulated" in owner.chat()
