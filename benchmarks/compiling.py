"""The time of a first call: in a new installation, which must compile, and in each later process, which need not."""

import os
import subprocess
import sys
import tempfile

SCRIPT = """
import time
import mammoth_dask as md
from mammoth_dask.demo import storm
_, ensemble, table = storm(size=40, members=20, observations=300)
began = time.perf_counter()
md.{call}.compute()
print(time.perf_counter() - began)
"""
CALLS = (
    "letkf(ensemble, table, radius=200)",
    "ensrf(ensemble, table, radius=200)",
    "optimal_interpolation(ensemble.mean('member'), table, radius=200, length_scale=60, background_error=1)",
    "cressman(ensemble.mean('member'), table, radius=200)",
)


def first_call(call, cache):
    command = [sys.executable, "-c", SCRIPT.format(call=call)]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return float(subprocess.check_output(command, env=environment))


if __name__ == "__main__":
    for call in CALLS:
        with tempfile.TemporaryDirectory() as cache:
            new = first_call(call, cache)
            later = first_call(call, cache)
        print(f"{call.partition('(')[0]}: {new:.0f} s when it compiles, {later:.1f} s in a later process", flush=True)
