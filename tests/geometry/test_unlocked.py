import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mammoth_dask.geometry.cover import Cover
from mammoth_dask.geometry.metric import Axis, Metric


def test_two_threads_find_their_pairs_at_once_and_each_only_once(monkeypatch):
    metric, both_inside, search = Metric(2, (Axis("x", 2),)), threading.Barrier(2, timeout=10), Cover.pairs_of

    def meeting(self, points):
        both_inside.wait()
        return search(self, points)

    monkeypatch.setattr(Cover, "pairs_of", meeting)
    covers = [Cover(metric.space, np.arange(9.0)[None], metric.sites([np.array([x])])) for x in (0.0, 4.0)]
    with ThreadPoolExecutor(2) as threads:
        pairs = list(threads.map(lambda cover: cover.pairs, covers))
    assert [each.distance.tolist() for each in pairs] == [[0, 1, 2], [2, 1, 0, 1, 2]]
    assert covers[0].pairs is pairs[0]
