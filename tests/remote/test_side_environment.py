import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from saferl.core.errors import SafeRLError
from saferl.remote.side_environment import SideEnvironment

BARE = SideEnvironment("bare", platform.python_version(), (), "Name an interpreter.")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")


def test_it_is_built_once_and_says_so(capsys):
    with ThreadPoolExecutor(3) as pool:
        (python,) = set(pool.map(lambda _: BARE.interpreter(), range(3)))
    assert capsys.readouterr().err.count("Building an environment for bare") == 1
    prefix = subprocess.run([python, "-c", "import sys; print(sys.prefix)"], capture_output=True, text=True).stdout
    assert prefix.strip() == str(BARE.folder)


def test_it_is_built_again_if_its_python_has_gone():
    python = BARE.interpreter()
    python.unlink()
    python.symlink_to("gone")
    assert BARE.interpreter().exists()


def test_a_failed_build_leaves_nothing_and_names_the_way_out(tmp_path):
    broken = replace(BARE, requirements=(str(tmp_path / "missing-1-py3-none-any.whl"),))
    assert broken.folder != BARE.folder
    with pytest.raises(SafeRLError, match=r"(?s)cannot be built.*missing.*Name an interpreter"):
        broken.interpreter()
    assert not [entry for entry in broken.folder.parent.iterdir() if entry.is_dir()]
