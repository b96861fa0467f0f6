"""Let an aggregate read an output that an earlier call made, while it makes a new one of the same name."""

from dataclasses import dataclass

from ..functions.arguments import Batch, Lazy, Outcome
from ..functions.speeds import Speed


def earlier_name(output: str) -> str:
    """Return the name under which a block holds the earlier values of an output."""
    return f"_earlier {output}"


@dataclass(frozen=True)
class ReadingEarlier:
    """An aggregate whose `state` has the earlier values of these outputs. One that lies on another grid is left out."""

    function: Speed
    outputs: tuple[str, ...]

    @property
    def compiled(self) -> bool:
        return self.function.compiled

    def __call__(self, batch: Batch) -> Outcome:
        transitions, state = batch.arguments
        sources = {name: name for name in dir(state.values) if name not in self.outputs}
        for output in self.outputs:
            if earlier_name(output) in sources:
                sources[output] = sources.pop(earlier_name(output))
        values = Lazy(sources, lambda name: state.values[sources[name]])
        return self.function(batch._replace(arguments=(transitions, state._replace(values=values))))
