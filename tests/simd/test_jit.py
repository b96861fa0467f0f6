import errno
import os
import runpy
import subprocess
import sys

import numba
import numpy as np
import pytest

from mammoth_dask.simd import cache
from mammoth_dask.simd.jit import kernel

SCRIPT = """
import numpy as np, xarray as xr, mammoth_dask as md
from mammoth_dask.methods.filtering.transform.vectors import transform_lanes
ds = xr.Dataset({"t": (("member", "x"), np.random.default_rng(0).normal(size=(5, 20)))})
print(float(md.letkf(ds, {"x": [3, 4], "value": [1, 2]}, radius=5, error=1).t.sum()))
print(len(transform_lanes.stats.cache_misses))
"""


def python(**environment):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return [float(line) for line in done.stdout.split()]


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_a_processor_without_vectors_agrees():
    python()
    total, misses = python()
    assert misses == 0
    np.testing.assert_allclose(python(NUMBA_CPU_NAME="generic")[0], total, rtol=1e-12)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """A function that returns a kernel as a new process would find it."""
    monkeypatch.setattr(cache, "_has_warned", False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def fresh(body="x + 1"):
        (path := tmp_path / "module.py").write_text(f"def function(x):\n    return {body}\n")
        return kernel(runpy.run_path(str(path), run_name=__name__)["function"])

    return fresh


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("fails", ["tempfile.TemporaryFile", "os.replace"], ids=["no writable folder", "full disk"])
def test_kernels_compile_in_memory_with_one_warning(fresh, monkeypatch, fails):
    monkeypatch.setattr(fails, no_space)
    with pytest.warns(UserWarning, match="compiled in memory.*NUMBA_CACHE_DIR") as caught:
        assert (fresh()(1), fresh("x + 2")(1.5)) == (2, 3.5)
    assert len(caught) == 1


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[: len(old) // 2], lambda old: old[:60] + bytes(len(old) - 70) + old[-10:]],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_cache_is_mended(fresh, tmp_path, suffix, damage):
    fresh()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.warns(UserWarning, match="compiled in memory"):
        assert fresh()(1) == 2
    assert (again := fresh())(1) == 2 and again.stats.cache_hits


def test_a_disk_that_filled_after_the_index_never_brings_back_old_code(fresh, monkeypatch):
    assert fresh("x + 1")(1) == 2
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space"):
        patch.setattr("numba.core.caching.IndexDataCacheFile._save_data", no_space)
        assert fresh("x + 20")(1) == 21
    assert fresh("x + 20")(1) == 21
