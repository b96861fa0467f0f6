"""Decisions that depend on all rows of a table, which may be spread over many tasks.

Some decisions, such as whether most depths are negative, need every row. Each batch of a lazy table first answers from
its own rows and reports a summary of them. If any answer differs from the one that the joined summaries give, the pass
runs again with that answer settled. A refusal is never raised from one batch's summary, only from the joined ones.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np


class Summary(NamedTuple):
    """What a decision may know of some numbers. NaN is left out."""

    size: int
    total: float
    least: float
    most: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Summary":
        known = values.astype(float, copy=False)
        is_missing = np.isnan(known)
        if is_missing.any():
            known = known[~is_missing]
        return cls(
            size=len(known),
            total=float(known.sum()),
            least=float(known.min(initial=np.inf)),
            most=float(known.max(initial=-np.inf)),
        )

    @classmethod
    def joined(cls, parts: Sequence["Summary"]) -> "Summary":
        sizes, totals, least, most = zip(*parts)
        return cls(sum(sizes), sum(totals), min(least), max(most))


class Joinable(Protocol):
    """A small summary of some rows, such as a `Summary`. Those of all batches together give that of the whole table."""

    @classmethod
    def joined(cls, parts: Sequence[Any]) -> Self: ...


class Vote(NamedTuple):
    """One batch's summaries for a question, the rule that decides it, and the answer that the batch went on with."""

    rule: Callable[..., Any]
    summaries: Sequence[Joinable]
    answer: Any = None
    is_demand: bool = False
    """Whether the rule gives a reason to refuse the table, or None. No batch acts on that by itself."""


@dataclass
class Poll:
    """The questions that one batch is asked. `step` keeps apart those that several steps ask in the same words."""

    settled: Mapping[Hashable, Any] = field(default_factory=dict)
    step: int = 0
    votes: dict[Hashable, Vote] = field(default_factory=dict)

    def answer(self, question: str, rule: Callable[..., Any], summaries: Sequence[Joinable]) -> Any:
        """Return the whole table's answer if an earlier pass settled it, and otherwise this batch's."""
        key = self.step, question
        answer = self.settled[key] if key in self.settled else rule(*summaries)
        self.votes[key] = Vote(rule, summaries, answer)
        return answer

    def demand(self, question: str, rule: Callable[..., str | None], summaries: Sequence[Joinable]) -> None:
        self.votes[self.step, question] = Vote(rule, summaries, is_demand=True)


class Verdict(NamedTuple):
    """What the votes of all batches come to."""

    answers: dict[Hashable, Any]
    were_followed: bool
    """Whether every batch went on with those answers."""
    objections: list[str]
    """The reasons to refuse the table."""


def count_votes(batches: Iterable[Mapping[Hashable, Vote]]) -> Verdict:
    by_question = defaultdict(list)
    for own in batches:
        for key, vote in own.items():
            by_question[key].append(vote)

    answers = {}
    were_followed = True
    objections = []
    for key, votes in by_question.items():
        by_argument = zip(*(vote.summaries for vote in votes))
        answer = votes[0].rule(*(parts[0].joined(parts) for parts in by_argument))
        if not votes[0].is_demand:
            answers[key] = answer
            were_followed &= all(vote.answer == answer for vote in votes)
        elif answer:
            objections.append(answer)
    return Verdict(answers, were_followed, objections)
