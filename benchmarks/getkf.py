"""The GETKF: its speed on one core against LAPACK alone, and its skill against the LETKF.

python -m benchmarks.getkf [speed] [skill]
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import blas, eigh
from scipy.ndimage import gaussian_filter

import mammoth_dask as md
from benchmarks.ensemble import gaspari_cohn
from benchmarks.timing import best, computed, cores, run_chosen, versus


def channels(peaks, width, levels):
    """The weights of instruments that each see a broad layer, with a row for each."""
    weights = np.exp(-0.5 * ((np.arange(levels) - peaks[:, None]) / width) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def sounder(weights):
    """The operator of those instruments."""

    @md.batched
    def radiance(state, obs):
        return np.einsum("rml,rl->rm", state.t, weights[obs.channel])

    return md.Operator(radiance, column=True)


def vertical_modes(levels, radius, share):
    distances = abs(np.arange(levels) - np.arange(levels)[:, None])
    values, vectors = np.linalg.eigh(gaspari_cohn(np.minimum(distances / radius, 1)))
    values = values[::-1]
    count = np.searchsorted(np.cumsum(values) / levels, share) + 1
    return vectors[:, ::-1][:, :count] * np.sqrt(values[:count] * levels / values[:count].sum())


def lapack_getkf(columns, modes, seen, modulated, innovations, local):
    """Only the linear algebra of each column, in the smaller space. Its rows and their weights are given."""
    result = np.empty_like(columns)
    size = columns.shape[-1]
    sides = np.column_stack([innovations, seen])
    for number, (rows, roots) in enumerate(local):
        s = modulated[rows] * roots[:, None]
        right = sides[rows] * roots[:, None]
        in_rows = len(rows) <= s.shape[1]
        gamma, vectors = eigh(blas.dsyrk(1.0, s.T, trans=in_rows), lower=False, driver="evd", check_finite=False)
        right = vectors.T @ (right if in_rows else s.T @ right)
        gamma = gamma[:, None]
        weights = vectors @ (right[:, :1] / (1 + gamma) - right[:, 1:] / (1 + gamma + np.sqrt(1 + gamma)))
        if in_rows:
            weights = s.T @ weights

        # Each level has one matrix, which serves all its variables.
        by_level = (modes @ weights.reshape(modes.shape[1], -1)).reshape(-1, size, size)
        members = columns[number]
        result[number] = members + (members - members.mean(axis=-1, keepdims=True)) @ by_level
    return result


def speed(side=24, levels=40, members=40, variables=4, radius=6.0, vertical=9.5, local_rows=200):
    rng = np.random.default_rng(0)
    fields = gaussian_filter(rng.normal(size=(variables, members, levels, side, side)), (0, 0, 2, 2, 2), mode="wrap")
    fields /= fields.std()
    dims = ("member", "level", "y", "x")
    ds = xr.Dataset({name: (dims, field) for name, field in zip("tuvq", fields)})

    covered = (np.hypot(*(np.indices((side, side)) - side // 2)) < radius).sum()
    count = round(local_rows * side**2 / covered)
    y, x = rng.integers(side, size=(2, count))
    weights = channels(np.linspace(2, levels - 3, 12), 4, levels)
    channel = rng.integers(len(weights), size=count)
    table = pd.DataFrame({"y": y, "x": x, "channel": channel, "value": rng.normal(size=count), "error": 1.0})
    ours = computed(
        md.getkf,
        ds,
        table,
        radius={"horizontal": radius, "level": vertical},
        periodic={"x": side, "y": side},
        operator=sounder(weights),
    )

    # None of this is in the baseline's time: the priors, the search, the taper, and the state's order in memory.
    modes = vertical_modes(levels, vertical, 0.95)
    sampled = fields[0][:, :, y, x].transpose(2, 1, 0)
    mean = sampled.mean(axis=2, keepdims=True)
    innovations = table.value.values - np.einsum("rl,rl->r", weights[channel], mean[..., 0])
    seen = np.einsum("rl,rlm->rm", weights[channel], sampled - mean)
    modulated = np.einsum("rl,lk,rlm->rkm", weights[channel], modes, sampled - mean).reshape(count, -1)
    local = []
    for point in np.ndindex(side, side):
        offsets = (np.stack([y, x], axis=1) - point + side / 2) % side - side / 2
        scaled = np.hypot(*offsets.T) / radius
        rows = np.flatnonzero(scaled < 1)
        local.append((rows, np.sqrt(gaspari_cohn(scaled[rows]) / (members - 1))))
    columns = fields.transpose(3, 4, 2, 0, 1).reshape(side**2, levels, variables, members)

    with cores(1):
        times, results = best(ours, lambda: lapack_getkf(columns, modes, seen, modulated, innovations, local), repeat=2)
    found = results[0].to_dataarray().transpose("y", "x", "level", "variable", "member").values
    np.testing.assert_allclose(found.reshape(columns.shape), results[1], atol=1e-10)
    rows = np.mean([len(rows) for rows, _ in local])
    versus(f"GETKF, {members} members, {modes.shape[1]} modes, {rows:.0f} local rows", *times, "LAPACK alone", "2x")


def twin(seed, width, members, columns=60, levels=40, count=10, error=0.1):
    """Independent columns, each with a truth like its members, and instruments that see layers of some `width`."""
    rng = np.random.default_rng(seed)
    fields = gaussian_filter(rng.normal(size=(members + 1, levels, columns)), (0, 1.5, 0), mode="wrap")
    fields /= fields.std()
    truth = fields[0]
    peaks = np.linspace(2, levels - 2, count).round()
    weights = channels(peaks, width, levels)
    channel, x = np.indices((count, columns)).reshape(2, -1)
    values = (weights @ truth).ravel() + error * rng.normal(size=len(x))
    table = pd.DataFrame({"x": x, "level": peaks[channel], "channel": channel, "value": values, "error": error})
    return truth, xr.Dataset({"t": (("member", "level", "x"), fields[1:])}), table, sounder(weights)


def error_of(method, case, vertical):
    """The error of one analysis's mean. The LETKF localises each instrument about its peak."""
    truth, ds, table, operator = case
    analysis = method(ds, table, radius={"horizontal": 0.5, "level": vertical}, operator=operator)
    return np.sqrt(np.mean((analysis.t.values.mean(axis=0) - truth) ** 2))


def skill(seeds=5, radii=(2, 4, 6, 9, 13, 20, 30, 45)):
    """Each filter takes the vertical radius that is best for it, over all seeds."""
    for members in (10, 40):
        for name, width in (("single levels", 0.01), ("layers of 2 levels", 2), ("layers of 5 levels", 5)):
            cases = [twin(seed, width, members) for seed in range(seeds)]
            tuned = {}
            for method in (md.letkf, md.getkf):
                errors = {radius: np.array([error_of(method, case, radius) for case in cases]) for radius in radii}
                radius = min(radii, key=lambda radius: errors[radius].mean())
                tuned[method.__name__] = radius, errors[radius]
            wins = (tuned["getkf"][1] < tuned["letkf"][1]).sum()
            scores = "; ".join(f"{name} {own.mean():.3f} at radius {radius}" for name, (radius, own) in tuned.items())
            print(f"{members} members, {name}: {scores}; the GETKF wins {wins} of {seeds}", flush=True)


if __name__ == "__main__":
    run_chosen([speed, skill], sys.argv[1:])
