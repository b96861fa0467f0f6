"""The DEnKF and sampling correction on Lorenz-96, briefly. `benchmarks/skill_filters.py` has the long runs."""

import pytest

import mammoth_dask as md
from benchmarks.skill_filters import errors

pytestmark = pytest.mark.slow


def test_the_denkf_has_dappers_score():
    scores = errors(md.denkf, members=40, radius=40, factors=[1.01], seeds=6, cycles=200, taper="box")
    assert scores.mean() == pytest.approx(0.18, abs=0.02)


def test_sampling_correction_saves_a_small_ensemble_with_a_large_radius():
    keywords = {"members": 7, "radius": 80, "factors": [1.04], "seeds": 4, "cycles": 100}
    assert errors(md.ensrf, sampling_correction=True, **keywords).mean() < errors(md.ensrf, **keywords).mean() / 2
