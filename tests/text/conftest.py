import polars as pl
import pytest

from tests.world import build_dataset, get_datetime, get_simulated_dataset


@pytest.fixture(scope="session")
def demo():
    return get_simulated_dataset(30_000)


@pytest.fixture
def make_dataset():
    """A factory of datasets from (user, item, day) orders. Item codes follow the item ids."""

    def build_from_orders(orders, context=None, items=None, **tables):
        extra_columns = pl.DataFrame(context).to_dicts() if context else [{}] * len(orders)
        events = [
            (*order, "purchase", columns)
            for order, columns in zip(orders, extra_columns, strict=True)
        ]
        items = items or {"item_id": sorted({item for _, item, _ in orders})}
        return build_dataset(events, {**items, "available_from": get_datetime(-100)}, **tables)

    return build_from_orders
