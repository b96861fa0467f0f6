import os
import subprocess
import sys

import numpy as np

SCRIPT = """
import numpy as np, xarray as xr, mammoth_dask as md
from mammoth_dask.methods.transform.vectors import transform_lanes
ds = xr.Dataset({"t": (("member", "x"), np.random.default_rng(0).normal(size=(5, 20)))})
print(float(md.letkf(ds, {"x": [3, 4], "value": [1, 2]}, radius=5, error=1).t.sum()))
print(len(transform_lanes.stats.cache_misses))
"""


def python(**environment):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return [float(line) for line in done.stdout.split()]


def test_a_second_process_compiles_nothing_and_a_processor_without_vectors_agrees():
    python()
    total, misses = python()
    assert misses == 0
    np.testing.assert_allclose(python(NUMBA_CPU_NAME="generic")[0], total, rtol=1e-12)
