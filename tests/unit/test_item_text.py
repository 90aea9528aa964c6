"""A job's item reaches its command unchanged, or the command is refused. The commands run in real shells."""

import os
import subprocess
import sys

import pytest

from sparkctl.config import placeholders
from sparkctl.config.profile import Job
from sparkctl.errors import ConfigError
from sparkctl.plan.item_text import with_item_as_data
from sparkctl.plan.job import as_workload

AWKWARD = """a  cat's $(touch ran) `touch ran`; "q" \\n * ${port} $HOME a[$(touch ran)] ☃ \\"""
SHOW = "printf '%s\\n'"
ARGUMENT = "import sys; print(sys.argv[1])"


def run(command, item, folder, **settings):
    job = with_item_as_data(as_workload(Job(**settings), command, []), [item])
    values = {"item": item, "item_number": "7"}
    words, env = [placeholders.fill(word, values) for word in job.command], {}
    if placeholders.runs_a_script(words):
        words[2], env = placeholders.fill_script(job.command[2], values)
    env |= {"PATH": os.environ["PATH"], "SPARKCTL_ITEM": item, "LANG": "C.UTF-8"}
    return subprocess.run(words, env=env, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "shell",
    [
        "sh -c",
        "bash -euo pipefail -c",
        "bash -c -e",
        "bash --norc -ec --",
        "timeout 60 sh -c",
        "env A=1 nice -n 5 /bin/sh -c",
    ],
)
@pytest.mark.parametrize(
    "script",
    [
        f"{SHOW} ${{item}}",
        f'{SHOW} "${{item}}"',
        f"{SHOW} '${{item}}'",
        f'{SHOW} "$SPARKCTL_ITEM"',
        f'{SHOW} "${{SPARKCTL_ITEM}}"',
        f'# it\'s ${{item}}\nx=${{item}}; {SHOW} "$x"',
        f'{SHOW} "$({SHOW} ${{item}})"',
        f'{SHOW} "`{SHOW} ${{item}}`"',
        "cat <<EOF\n${item}\nEOF",
        "cat <<-EOF | cat\n\t${item}\n\tEOF\n",
        f"cat >/dev/null <<'EOF'\nit's\nEOF\n{SHOW} ${{item}}",
        f"case ${{item_number}} in 7) {SHOW} ${{item}};; esac",
        f'{SHOW} "$(case a in a) {SHOW} ${{item}};; esac)"',
        f'show() {{ {SHOW} "$1"; }}; show ${{item}}',
        "cat >prompt <<EOF\n${item}\nEOF\ncat prompt; rm prompt",
        """sh -c 'printf "%s\\n" "$1"' sh ${item}""",
    ],
)
def test_a_script_gets_the_item_whole(shell, script, tmp_path):
    assert run([*shell.split(), script], AWKWARD, tmp_path) == f"{AWKWARD}\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "around"),
    [
        (["printf", "%s\\n", "${item}"], "{}"),
        (["printf", "%s\\n", 'a "${item}"; 4k'], 'a "{}"; 4k'),
        (["timeout", "9", "echo", 'a "${item}"; 4k'], 'a "{}"; 4k'),
        (["printenv", "SPARKCTL_ITEM"], "{}"),
        ([sys.executable, "-c", ARGUMENT, "--prompt=a photo of ${item}"], "--prompt=a photo of {}"),
        (["env", "-i", "/bin/sh", "-c", f'{SHOW} "$1"', "sh", "${item}"], "{}"),
        (["sh", "-c", 'cat <<EOF\nit\'s "${item}"\nEOF'], 'it\'s "{}"'),
        (["sh", "-c", f"{sys.executable} -c '{ARGUMENT}' ${{item}}"], "{}"),
        (["bash", "-c", "cat <<< ${item}"], "{}"),
    ],
)
def test_an_argument_gets_the_item_whole(command, around, tmp_path):
    assert run(command, AWKWARD, tmp_path) == around.format(AWKWARD) + "\n"


@pytest.mark.parametrize(
    "command",
    [
        ["python", "render.py", "--prompt", 'a poster; it says "${item}"', "-c", "${item}"],
        ["python", "-m", "render", "${item}"],
        ["./render", "a photo of ${item}, 4k", "out/${item}.png"],
        ["bash", "render.sh", "${item}"],
        ["python", "render.py", "-p", 'a "${item}" poster & more'],
        ["env", "PROMPT=a photo; ${item}", "./render"],
        ["sh", "-c", 'export PROMPT="a photo of ${item}"; ./render'],
        ["sh", "-c", "echo ${item} > prompt; python render.py prompt; sh finish.sh prompt"],
        ["sh", "-c", "./write-code ${item} > made.py; python made.py"],
        ["sh", "-c", "./render ${item} > /dev/null; sh finish.sh < /dev/null"],
        ["sh", "-c", "echo ${item} | python render.py > out-${item_number}"],
        ["sh", "-c", "[ -e ${item} ] || awk '{print $1}' ${item}"],
        ["sh", "-c", '. venv/bin/activate && exec python render.py --prompt "${item}"'],
    ],
)
def test_an_ordinary_command_is_taken(command):
    job = with_item_as_data(as_workload(Job(), command, []), [AWKWARD])
    assert job.command == tuple(command) or "SPARKCTL_ITEM" in job.command[2]


@pytest.mark.parametrize(
    "command",
    [
        ["python3", "-c", 'print("${item}")'],
        ["python3", "-u", "-cprint('${item}')"],
        ["timeout", "5", "perl", "-le", 'print "${item}"'],
        ["node", "--eval=console.log('${item}')"],
        ["awk", 'BEGIN {print "${item}"}'],
        ["sed", "-e", "1d", "-e", "s/a/${item}/"],
        ["ssh", "other", "echo", "${item}"],
        ["flock", "lock", "-c", "echo ${item}"],
        ["su", "me", "-c", "${item}"],
        ["env", "-S", "echo ${item}"],
        ["env", "-i", "sh", "-c", "echo ${item}"],
        ["sudo", "sh", "-c", "echo ${item}"],
        ["timeout", "5", "docker", "run", "image", "sh", "-c", "echo ${item}"],
        ["./own-shell", "-c", "echo ${item}"],
        ["./wrapper", "echo ${item}"],
        ["sh", "-c", "${item}"],
        ["sh", "-c", "true; ${item}"],
        ["sh", "-c", "eval echo ${item}"],
        ["sh", "-c", 'x="${item}"; eval "echo $x"'],
        ["sh", "-c", 'eval "echo $SPARKCTL_ITEM"'],
        ["sh", "-c", 'eval "echo $1"', "sh", "${item}"],
        ["env", "X=${item}", "sh", "-c", 'eval "echo $X"'],
        ["sh", "-c", "sh -c \"echo '${item}'\""],
        ["sh", "-c", "echo echo ${item} | cat | sh"],
        ["sh", "-c", "echo ${item} | xargs echo"],
        ["sh", "-c", "cat <<'EOF'\n${item}\nEOF"],
        ["sh", "-c", "sh <<EOF\necho ${item}\nEOF"],
        ["sh", "-c", "python3 - <<EOF\nprint('${item}')\nEOF"],
        ["sh", "-c", "echo \\${item}"],
        ["bash", "-c", "echo $((${item} + 1))"],
        ["bash", "-c", "[[ ${item} -eq 1 ]]"],
        ["bash", "-c", "a[${item}]=1"],
        ["bash", "-c", "echo $'${item}'"],
        ["bash", "-c", 'bash <<< "echo ${item}"'],
        ["bash", "-c", "source <(echo echo ${item})"],
        ["bash", "-c", "bash <(echo echo ${item})"],
        ["sh", "-c", 'cat > s.sh <<EOF\necho "${item}"\nEOF\nsh ./s.sh'],
        ["sh", "-c", "tee s.py <<EOF\nprint('${item}')\nEOF\npython3 s.py"],
        ["sh", "-c", "echo echo ${item} > s; chmod +x s; ./s"],
        ["sh", "-c", "echo echo ${item} > s; . ./s"],
        ["sh", "-c", "echo echo ${item} > s; sh < s"],
        ["sh", "-c", "{ echo echo ${item}; } | sh"],
        ["sh", "-c", "exec 3<<EOF\necho ${item}\nEOF\nsh <&3"],
        ["sh", "-c", 'f() { eval "echo $1"; }; f ${item}'],
        ["sh", "-c", 'for i in 1 2; do eval "echo $x"; x=${item}; done'],
        ["sh", "-c", 'eval "echo $(printenv SPARKCTL_ITEM)"'],
        ["sh", "-c", 'echo "`echo \\"${item}\\"`"'],
        ["sh", "-c", 'printf "${item}\\n"'],
        ["awk", "-v", "x=${item}", "BEGIN {print x}"],
        ["bash", "-c", 'printf -v x %s ${item}; eval "echo $x"'],
        ["bash", "-c", 'mapfile -t x <<< ${item}; eval "echo $x"'],
        ["bash", "-c", "declare -i n; n=${item}"],
        ["bash", "-c", "x=${item}; let x"],
        ["bash", "-c", "x=${item}; [[ x -eq 1 ]]"],
        ["bash", "-c", "test -v ${item}"],
    ],
)
def test_a_command_that_would_parse_the_item_is_refused(command):
    with pytest.raises(ConfigError, match=r"(?s)could be run as code.*next: "):
        with_item_as_data(as_workload(Job(), command, []), ["fine", AWKWARD])


def test_an_item_does_not_end_a_here_document(tmp_path):
    assert run(["sh", "-c", "cat <<EOF\n${item}\nmore\nEOF"], "EOF", tmp_path) == "EOF\nmore\n"


@pytest.mark.parametrize("shell", ["bash -euo pipefail -c", "bash -c -e", "timeout 9 env -i /bin/sh -c"])
def test_a_wrapped_script_gets_a_variable_whole(shell, tmp_path):
    words = placeholders.fill_wrapped_script([*shell.split(), f'{SHOW} "${{vars.a}}"'], {"vars.a": AWKWARD})
    assert subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout == f"{AWKWARD}\n"
    with pytest.raises(ValueError, match="ssh"):
        placeholders.fill_wrapped_script(["ssh", "other", *shell.split(), "${vars.a}"], {"vars.a": AWKWARD})


def test_the_profile_is_part_of_the_command():
    in_image = Job(build={"image": "it"}, docker={"entrypoint": ["python", "-c"]})
    for job, command in [
        (in_image, ["print('${item}')"]),
        (Job(env={"P": "${item}"}), ["sh", "-c", 'eval "echo $P"']),
    ]:
        with pytest.raises(ConfigError):
            with_item_as_data(as_workload(job, command, []), [AWKWARD])


def test_items_that_no_parser_can_act_on_go_anywhere_but_to_the_start_of_code(tmp_path):
    assert run(["bash", "-c", "echo $((${item} + 1)) {1..${item}}"], "2", tmp_path) == "3 1 2\n"
    assert run([sys.executable, "-c", 'print("${item}")'], "a cat, asleep", tmp_path) == "a cat, asleep\n"
    (tmp_path / "a.sh").write_text("echo hello")
    assert run(["sh", "-c", "cat ${item} | sh"], "a.sh", tmp_path) == "hello\n"
    for command, item in [
        (["sh", "-c", "${item}"], "reboot"),
        (["sh", "-c", "echo ${item} | cat | sh"], "true"),
        (["python", "${item}"], "-cprint(1)"),
    ]:
        with pytest.raises(ConfigError):
            run(command, item, tmp_path)
