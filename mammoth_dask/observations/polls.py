"""Decisions that depend on all rows of a table, which may be spread over many tasks.

Some decisions, such as whether most depths are negative, need every row. Each batch of a lazy table first answers from
its own rows and reports a summary of them. If any answer differs from the one that the joined summaries give, the pass
runs again with that answer settled.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Summary(NamedTuple):
    """What a decision may know of some numbers. NaN is left out."""

    size: int
    total: float
    least: float
    most: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Summary":
        known = values[~np.isnan(values)] if values.dtype.kind == "f" else values.astype(float)
        return cls(len(known), float(known.sum()), float(known.min(initial=np.inf)), float(known.max(initial=-np.inf)))

    @classmethod
    def joined(cls, parts: Sequence["Summary"]) -> "Summary":
        sizes, totals, least, most = zip(*parts)
        return cls(sum(sizes), sum(totals), min(least), max(most))


class Vote(NamedTuple):
    """One batch's summaries for a question, the rule that decides it, and the answer that the batch went on with."""

    rule: Callable[..., Any]
    summaries: list[Summary]
    answer: Any


@dataclass
class Poll:
    """The questions that one batch is asked. `step` keeps apart those that several steps ask in the same words."""

    settled: Mapping[Hashable, Any] = field(default_factory=dict)
    step: int = 0
    votes: dict[Hashable, Vote] = field(default_factory=dict)

    def answer(self, question: str, rule: Callable[..., Any], summaries: list[Summary]) -> Any:
        key = self.step, question
        answer = self.settled[key] if key in self.settled else rule(*summaries)
        self.votes[key] = Vote(rule, summaries, answer)
        return answer


def count_votes(batches: Iterable[Mapping[Hashable, Vote]]) -> tuple[dict[Hashable, Any], bool]:
    """Return the answers for the whole table, and whether every batch went on with those."""
    by_question = defaultdict(list)
    for votes in batches:
        for key, vote in votes.items():
            by_question[key].append(vote)
    answers = {
        key: votes[0].rule(*map(Summary.joined, zip(*(vote.summaries for vote in votes))))
        for key, votes in by_question.items()
    }
    return answers, all(vote.answer == answers[key] for key, votes in by_question.items() for vote in votes)
