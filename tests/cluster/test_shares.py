import pytest

from travel_dagster.engine.chunks import CHUNK_SIZE, Shard, map_chunks


@pytest.mark.parametrize("count", [0, 1, CHUNK_SIZE, CHUNK_SIZE + 1, 7 * CHUNK_SIZE - 3])
@pytest.mark.parametrize("shares", [1, 2, 3, 9])
def test_shares_hold_the_chunks_of_one_process_in_order(count, shares):
    parts = [
        map_chunks(count, lambda span: span, Shard(number, shares)) for number in range(shares)
    ]
    assert all(parts)
    assert [span for part in parts for span in part if span.stop] == [
        span for span in map_chunks(count, lambda span: span) if span.stop
    ]
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
