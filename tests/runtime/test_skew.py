import pytest

from mammoth_dask.runtime.skew import Progress, SplitRule, Tally, parts, slack


@pytest.mark.parametrize(
    ("task", "phase", "idle", "expected"),
    [
        (Progress(1, 100, False), Tally(64, 3, 3.0, 0), 0, 1),  # under half of the first wave has finished
        (Progress(1, 100, False), Tally(64, 4, 4.0, 0), 0, 8),  # capped by the threads
        (Progress(1, 2.5, False), Tally(64, 60, 60.0, 0), 0, 3),  # the remaining time over the mean
        (Progress(1, 0.9, False), Tally(64, 60, 60.0, 0), 7, 1),  # within twice the mean
        (Progress(1, 2.5, False), Tally(64, 8, 8.0, 48), 0, 1),  # six more waves will hide it
        (Progress(1, 7.5, False), Tally(64, 8, 8.0, 48), 0, 8),  # but not this
        (Progress(0.02, 0.05, False), Tally(64, 60, 0.0, 0), 7, 1),  # instant tasks make no stragglers
        (Progress(1, 0.35, False), Tally(64, 60, 0.0, 0), 7, 3),  # no part is too short
        (Progress(1, 9, False), Tally(1, 0, 0.0, 0), 7, 8),  # a lone task has nothing to wait for
        (Progress(1, 9, True), Tally(64, 60, 6.0, 0), 0, 1),  # a part splits again only for idle threads
        (Progress(1, 9, True), Tally(64, 60, 6.0, 0), 2, 3),
        (Progress(1, 100, False, traffic=1e8), Tally(64, 60, 6.0, 0), 7, 1),  # cheaper to do than to move
    ],
)
def test_algorithm_1(task, phase, idle, expected):
    assert parts(task, phase, threads=8, idle=idle, rule=SplitRule(0.5, 1, shortest=0.1, bandwidth=5e7)) == expected


def test_a_task_that_uses_up_its_slack_straggles():
    phase, rule = Tally(64, 8, 8.0, 48), SplitRule(0.5, 1, shortest=0.1, bandwidth=5e7)
    spare = slack(Progress(1, 2.5, False), phase, 8, rule)
    assert [parts(Progress(1, 2.5 + spare + more, False), phase, 8, 0, rule) > 1 for more in (0, 0.01)] == [False, True]
    assert slack(Progress(1, 2.5, True), phase, 8, rule) == 0  # an idle thread can be a reason at any time
