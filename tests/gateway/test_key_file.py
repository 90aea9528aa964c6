"""`gateway keys`."""

import stat

import pytest

from sparkctl.errors import ConfigError
from sparkctl.gateway.key_file import add_key, key_names, remove_key
from sparkctl.gateway.keys import read_keys
from sparkctl.home import Home


def test_keys_come_and_go_and_the_rest_of_the_file_stays(tmp_path):
    home, real, file = Home.find(str(tmp_path)), tmp_path / "real", str(tmp_path / "link")
    real.write_bytes(b"# mine\r\nBARE\r\nnightly jobs: OLD  # cron")
    (tmp_path / "link").symlink_to(real)

    key = add_key(home, file, "opencode")

    assert read_keys(file) == {"BARE": None, "OLD": "nightly jobs", key: "opencode"}
    assert remove_key(home, file, "nightly jobs") and key_names(file) == [None, "opencode"]
    assert real.read_text() == f"# mine\nBARE\nopencode: {key}\n"
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("change", "name"),
    [(add_key, "me"), (add_key, "a: b"), (add_key, "a\nKEY"), (add_key, "# a"), (remove_key, "you")],
)
def test_a_name_that_cannot_be_used_changes_nothing(tmp_path, change, name):
    home, file = Home.find(str(tmp_path)), str(tmp_path / "keys")
    key = add_key(home, file, "me")
    with pytest.raises(ConfigError):
        change(home, file, name)
    assert read_keys(file) == {key: "me"}
