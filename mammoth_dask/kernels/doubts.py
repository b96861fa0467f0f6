"""Signs of a mistake that only a whole observing system can prove, such as values in another unit.

One absurd row is dropped. If most rows are absurd, the call is refused. A trigger sees only its own block, so it counts
the signs, and the counts of all blocks are added up before the verdict.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Doubt(NamedTuple):
    """A sign that refuses a call if over `share` of a system's rows show it, and at least `least` rows do."""

    sign: str
    """What the rows do, such as "lie far from the background"."""
    advice: str
    share: float = 0.5
    least: int = 1


@dataclass(frozen=True)
class Doubts:
    """How many rows were tested and how many showed each sign, by the number of their observing system."""

    tested: Counter[int] = field(default_factory=Counter)
    shown: Counter[tuple[int, Doubt]] = field(default_factory=Counter)

    @classmethod
    def count(cls, systems: np.ndarray, tested: np.ndarray, signs: Mapping[Doubt, np.ndarray]) -> "Doubts":
        """Count the `tested` rows of one batch. A row whose system has a negative number is left out."""
        tested = tested & (systems >= 0)
        doubts = cls(_by_system(systems[tested]))
        for doubt, shown in signs.items():
            for system, count in _by_system(systems[tested & shown]).items():
                doubts.shown[system, doubt] = count
        return doubts

    @classmethod
    def joined(cls, parts: Iterable["Doubts"]) -> "Doubts":
        total = cls()
        for part in parts:
            total.tested.update(part.tested)
            total.shown.update(part.shown)
        return total

    def refuse_if_proved(self, systems: Sequence[str]) -> None:
        """Raise if too many rows of one system show a sign. The counts must be those of the whole table."""
        for (number, doubt), count in sorted(self.shown.items()):
            tested = self.tested[number]
            if count >= doubt.least and count > doubt.share * tested:
                whose = f" of {systems[number]!r}" if systems[number] else ""
                raise ValueError(f"{count:,} of the {tested:,} observations{whose} {doubt.sign}. {doubt.advice}")


def _by_system(numbers: np.ndarray) -> Counter[int]:
    counts = np.bincount(numbers).tolist()
    return Counter({system: count for system, count in enumerate(counts) if count})
