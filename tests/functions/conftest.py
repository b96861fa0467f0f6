import importlib
import sys

import pytest

MODULE = """
import functools
K = {k}
def plain(): return K
def scaled(x): return K * x
@functools.cache
def cached(): return K
def trigger(state, obs): return {{"k": plain()}}
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes a module of the user's, `edited.settings`, and loads or reloads it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited/__init__.py").touch()

    def write(k):
        (tmp_path / "edited/settings.py").write_text(MODULE.format(k=k))
        importlib.invalidate_caches()
        return importlib.reload(importlib.import_module("edited.settings"))

    yield write
    del sys.modules["edited"], sys.modules["edited.settings"]
