"""Vectors for listings without sessions, from the nearest comparable listings."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from travel_dagster.core.settings import Settings
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.embeddings.buckets import Rule, assign_buckets, compute_bucket_edges
from travel_dagster.embeddings.vectors import normalise_vectors


class ColdStartConfig(Settings):
    cold_start_listings: PositiveInt = 3
    """A listing without sessions gets the mean vector of this many nearest comparable listings."""
    cold_start_km: PositiveFloat = 16.09
    """The maximum distance to those listings. The default is ten miles."""
    cold_start_price_bands: Rule = 3
    """The number of price bands, cut at quantiles, or their edges."""


def impute_cold_start_vectors(
    trained: np.ndarray, catalogue: Catalogue, config: ColdStartConfig
) -> np.ndarray:
    """Return `trained` extended to every item of `catalogue`, with missing vectors imputed.

    Listings are comparable if they share a price band and a room type, or else a category. An
    imputed vector does not depend on any other new item.
    """
    from scipy.spatial import KDTree

    vectors = np.zeros((catalogue.size, trained.shape[1]), np.float32)
    vectors[: len(trained)] = trained[: catalogue.size]
    has_vector, has_location = vectors.any(axis=1), ~np.isnan(catalogue.points).any(axis=1)
    warm, cold = (
        np.flatnonzero(has_vector & has_location),
        np.flatnonzero(~has_vector & has_location),
    )
    if not len(warm) or not len(cold):
        return vectors

    room_type = catalogue.codes.get("room_type", np.full(catalogue.size, -1))
    band = assign_buckets(
        catalogue.price, compute_bucket_edges(catalogue.price[warm], config.cold_start_price_bands)
    )
    # As extra coordinates, these move listings of another type or band beyond `cold_start_km`.
    groups = np.column_stack([room_type, np.where(room_type < 0, catalogue.category, 0), band])
    points = np.hstack([catalogue.points, groups * 2 * config.cold_start_km])
    ranks = range(1, config.cold_start_listings + 1)
    _, nearest = KDTree(points[warm]).query(
        points[cold], k=ranks, distance_upper_bound=config.cold_start_km
    )
    padding = np.zeros((1, vectors.shape[1]), np.float32)
    vectors[cold] = normalise_vectors(np.vstack([vectors[warm], padding])[nearest].sum(axis=1))
    return vectors
