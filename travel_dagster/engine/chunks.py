"""Processing many requests in parallel, in chunks of bounded size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from travel_dagster.core.threads import map_in_threads

T = TypeVar("T")
CHUNK_SIZE = 256


@dataclass(frozen=True)
class Shard:
    """Shard `number` of `shares`. A shard holds whole chunks, so sharding changes no result."""

    number: int = 0
    shares: int = 1

    def select_chunks(self, chunks: Sequence[T]) -> Sequence[T]:
        """Return this shard's consecutive part of `chunks`."""
        start = len(chunks) * self.number // self.shares
        stop = len(chunks) * (self.number + 1) // self.shares
        return chunks[start:stop]


SINGLE_SHARD = Shard()


def map_chunks(
    count: int, function: Callable[[slice], T], share: Shard = SINGLE_SHARD, size: int = CHUNK_SIZE
) -> list[T]:
    """Return `function(span)` for each span of `size` rows of `count` that is in `share`.

    Without any rows it is called once with an empty span, so that results keep their schema.
    """
    starts = share.select_chunks(range(0, count, size))
    spans = [slice(start, min(start + size, count)) for start in starts] or [slice(0, 0)]
    # The first chunk runs alone, so that lazily built caches are built only once.
    return map_in_threads(function, spans, first_alone=True)
