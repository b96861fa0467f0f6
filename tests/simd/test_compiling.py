"""The first call: its notice, the second core, and the command that compiles beforehand."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import compiling, main
from mammoth_dask.demo import storm
from mammoth_dask.methods.filtering import kalman, late_kernels, updating
from mammoth_dask.simd import cache
from tests.conftest import ROOT
from tests.simd import tiny

NOTICE = "mammoth_dask is compiling"
TWO_KERNELS = """
from mammoth_dask.simd import ahead
from tests.simd import tiny
ahead.expect(tiny.{exercise}, [tiny.late])
print(tiny.early(1), tiny.late(3), tiny.compilations(tiny.early), tiny.compilations(tiny.late))
"""
ANALYSIS = """
import mammoth_dask as md
from mammoth_dask.demo import storm
_, ensemble, table = storm(size=40, members=2, observations=300)
md.cressman(ensemble.isel(member=0), table, radius=200).compute()
md.cressman(ensemble.isel(member=0).astype("float32"), table, radius=90, blocks={"y": 10, "x": 10}).compute()
"""


def python(cache_folder, *arguments):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_folder)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(("exercise", "compiled_here"), [("exercise", "0"), ("fail", "1")])
def test_a_late_kernel_comes_from_another_process_and_only_a_cold_call_says_so(tmp_path, exercise, compiled_here):
    script = TWO_KERNELS.format(exercise=exercise)
    cold = python(tmp_path, "-c", script)
    assert cold.stdout.split() == ["2", "6", "1", compiled_here]
    (line,) = cold.stderr.splitlines()
    assert NOTICE in line

    warm = python(tmp_path, "-c", script)
    assert (warm.stdout.split(), warm.stderr) == (["2", "6", "0", "0"], "")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_second_core_compiles_what_the_letkf_calls(monkeypatch, dtype):
    types = {}

    def noting(name, kernel):
        def call(*arguments):
            types.setdefault(name, set()).add(tuple(map(numba.typeof, arguments)))
            return kernel(*arguments)

        return call

    for module in (kalman, late_kernels):
        monkeypatch.setattr(module, "transform_lanes", noting("transform_lanes", module.transform_lanes))
    monkeypatch.setattr(updating, "replace", noting("replace", updating.replace))
    late_kernels.exercise()
    exercised = {name: set(each) for name, each in types.items()}

    _, ensemble, table = storm(size=20, members=10, observations=100)
    md.letkf(ensemble.astype(dtype), table, radius=200).compute(scheduler="sync")
    assert len(exercised) == len(late_kernels.KERNELS)
    assert types == exercised


@pytest.mark.parametrize(
    ("owner", "name"), [(cache, "__version__"), (numba, "__version__"), (np, "__version__"), (sys, "version")]
)
def test_code_of_another_version_has_another_name(monkeypatch, owner, name):
    arguments = tiny.early.py_func, (numba.int64,), tiny.early.targetctx.codegen()
    ours = cache.shelf_name(*arguments)
    assert cache.shelf_name(*arguments) == ours
    monkeypatch.setattr(owner, name, "0.0.1")
    assert cache.shelf_name(*arguments) != ours


@pytest.mark.slow
def test_after_the_command_an_analysis_compiles_nothing(tmp_path):
    compiled = python(tmp_path, "-m", "mammoth_dask", "compile", "cressman")
    assert NOTICE in compiled.stderr
    assert "cressman is ready" in compiled.stdout
    assert python(tmp_path, "-c", ANALYSIS).stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize("name", compiling.COMPILABLE)
def test_the_command_runs_each_method_without_a_warning(name):
    result = CliRunner().invoke(main, ["compile", name])
    assert result.exit_code == 0, result.output
    assert f"{name} is ready" in result.output
    assert "warning" not in result.output.lower()


def test_the_command_fails_if_nothing_could_be_kept(monkeypatch):
    monkeypatch.setattr(compiling, "compile_method", lambda name: None)
    monkeypatch.setattr(cache, "_has_failed_to_save", True)
    result = CliRunner().invoke(main, ["compile", "oi"])
    assert result.exit_code == 1
    assert "NUMBA_CACHE_DIR" in result.output
