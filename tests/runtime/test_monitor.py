import xarray as xr

import mammoth_dask as md


def analysis():
    return md.cressman(xr.Dataset(coords={"x": [0, 1, 2]}), {"x": [1], "value": [1]}, radius=2)


def test_a_report_says_when_nothing_was_computed():
    with md.monitor(progress=False) as report:
        analysis()
    assert "call .compute() inside" in str(report)


def test_the_synchronous_scheduler_has_one_thread():
    with md.monitor(progress=False) as report:
        analysis().compute(scheduler="sync")
    assert "% of 1 thread" in str(report) and "none ran" not in str(report)
