"""How rows reach what they all reach alike: the parameters, and the points of a global analysis."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from .transitions import Transitions


class Reduction(Protocol):
    """Sums up the transitions of each block where they are made, so that only the sums travel.

    The result must not depend on how the rows are dealt to the parts, nor on the order in which parts are joined.
    """

    @property
    def gathers(self) -> bool:
        """Whether its sums are all the transitions themselves, so that its last task must have room for them."""

    def part(self, groups: Iterable[Transitions]) -> Any:
        """Return the sum of some transitions."""

    def joined(self, parts: Sequence[Any]) -> Any:
        """Return the sum of some sums, which it leaves as they are."""

    def finished(self, whole: Any) -> Any:
        """Return what every task that it serves is given. For an aggregate, that is a list of transitions."""
