import numpy as np
import pandas as pd
import pytest

from mammoth_dask.io import read_observations


def test_dart(data):
    final = read_observations(data / "obs-dart/obs_seq.final.ascii.small")
    last = final.iloc[-1]
    assert (len(final), last.variable, last.error, last.pressure) == (10, "ACARS_TEMPERATURE", 1.5, 100560)
    assert last.latitude == pytest.approx(np.degrees(0.3200061183531603))
    assert last.time == pd.Timestamp("2019-12-01 21:00:07")
    assert np.isnan(last.prior_80)
    assert final.prior_80[0] == pytest.approx(231.405045)
    external = read_observations(data / "obs-dart/obs_seq.out.GSI.small", variables="LAND_SFC_PRESSURE").iloc[0]
    assert (external.value, external.prior_1, external.prior_60) == (100679.998779297, 100400.8359375, 100323.53125)
