import threading
from types import SimpleNamespace

import numpy as np

from mammoth_dask.runtime.worker import splitting


def test_batches_with_a_fixed_cost_do_not_shrink_without_end(monkeypatch):
    clock = [0.0]

    def run(start, stop):
        clock[0] += 0.2  # longer than a batch should take, however few its items
        return stop - start

    monkeypatch.setattr(splitting, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    work = SimpleNamespace(cost=np.arange(32_001), ceiling=np.inf, run=run, bytes_to_move=lambda *_: 0)
    attempt = SimpleNamespace(work=work, steady=True, lock=threading.Lock(), front=0, back=32_000)
    attempt.interval, attempt.quiet_seconds = np.inf, 0.0
    sizes = list(splitting.SplittableAttempt._work_from_the_front(attempt))
    assert sum(sizes) == 32_000
    assert len(sizes) < 64
