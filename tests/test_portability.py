"""The compiled cache on read-only and shared folders, and an install that lacks hmmlearn."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

from asrkit.caches import temporary_cache_folder
from asrkit.model import whole_word

SOURCE = "from asrkit.compiled import kernel\n\n@kernel\ndef scale(x):\n    return {} * x\n"


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Calling this imports a kernel anew, as another process would."""
    for name in ("XDG_CACHE_HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    (tmp_path / "TMPDIR").mkdir()
    monkeypatch.setattr("numba.core.config.CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "scaling.py").write_text(SOURCE.format(2))

    def load():
        specification = importlib.util.spec_from_file_location("scaling", tmp_path / "scaling.py")
        module = importlib.util.module_from_spec(specification)
        monkeypatch.setitem(sys.modules, "scaling", module)
        specification.loader.exec_module(module)
        return module.scale

    return load


def was_cached(kernel, value):
    assert kernel(value) == 2 * value
    return bool(kernel.stats.cache_hits)


@pytest.mark.parametrize("blocked", range(4))
def test_the_first_writable_folder_holds_the_cache(fresh_kernel, tmp_path, blocked):
    # A file in a folder's place stops even root from writing there.
    places = ["__pycache__", "XDG_CACHE_HOME", f"TMPDIR/asrkit-{os.getuid()}"]
    for place in places[:blocked]:
        (tmp_path / place).touch()
    assert not was_cached(fresh_kernel(), 3)
    assert was_cached(fresh_kernel(), 3) == (blocked < 3)
    assert [place for place in places if list((tmp_path / place).rglob("*.kernel"))] == places[blocked : blocked + 1]


def test_each_signature_has_its_own_file_and_a_damaged_one_is_replaced(fresh_kernel, tmp_path):
    values = (3, 1.5, np.float32(0.25))
    assert not any(was_cached(fresh_kernel(), value) for value in values)
    assert all(was_cached(fresh_kernel(), value) for value in values)
    files = list((tmp_path / "__pycache__").iterdir())
    assert len(files) == 3
    for file in files:
        file.write_bytes(file.read_bytes()[:-9] + bytes(9))
    assert not was_cached(fresh_kernel(), 3) and was_cached(fresh_kernel(), 3)


def test_another_cpu_or_another_source_compiles_for_itself(fresh_kernel, tmp_path):
    def run(**environment):
        command = [
            sys.executable,
            "-B",
            "-c",
            "from scaling import scale; print(scale(3), len(scale.stats.cache_hits))",
        ]
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | environment
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    fresh_kernel()(3)
    assert run(NUMBA_CPU_NAME="generic") == "6 0\n"
    assert run() == "6 1\n"
    (tmp_path / "scaling.py").write_text(SOURCE.format(5))
    assert run() == "15 0\n"


def test_a_temporary_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    temporary_cache_folder().chmod(0o777)
    assert temporary_cache_folder() is None


def test_whole_word_names_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "hmmlearn", None)
    assert "pip install hmmlearn" in whole_word.unavailable()
