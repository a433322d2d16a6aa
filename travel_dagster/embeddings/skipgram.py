"""Skip-gram training: its settings, sampling tables and epoch loop."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pydantic import Field

from travel_dagster.core.settings import Settings
from travel_dagster.embeddings.kernel import Corpus, Negatives, Terms, train_sentences
from travel_dagster.errors import TravelError

NOISE_POWER = 0.75
NOISE_SLOTS_PER_TOKEN = 16
FINAL_LEARNING_RATE = 1e-4
DEFAULT_EPOCHS = 10
MAX_RAISED_RATE = 0.125
SUFFICIENT_STEPS_PER_TOKEN = 10_000


class SkipGramConfig(Settings):
    dimensions: int = Field(32, ge=2, le=512)
    """Length of a vector."""
    window: int = Field(5, ge=1)
    """Tokens on each side that count as context, at most; nearer ones count more often."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the sessions. Unset: 10, or fewer to fit `max_steps`, with a raised learning
    rate.
    """
    max_steps: int = Field(10_000_000, ge=1)
    """The approximate token limit over all epochs if `epochs` is unset. At least one epoch runs."""
    learning_rate: float = Field(0.025, gt=0)
    """The initial step size. It decays linearly to nearly zero."""
    negatives: int = Field(5, ge=0)
    """Random negatives for each context."""
    negative_weight: float = Field(1.0, ge=0)
    """Weight of a random negative."""
    threads: int = Field(1, ge=1)
    """Threads per model. More than one is faster on a large log, but not exactly reproducible."""


def plan_epochs(
    corpus: Corpus, config: SkipGramConfig, booked_repeats: int = 1
) -> tuple[int, float]:
    """Return the epoch count and the initial learning rate, which rises as epochs are cut."""
    if config.epochs:
        return config.epochs, config.learning_rate
    token_count = max(1, int(np.diff(corpus.starts) @ _count_repeats(corpus, booked_repeats)))
    epochs = min(max(round(config.max_steps / token_count), 1), DEFAULT_EPOCHS)
    # A small vocabulary converges at the default rate, and could diverge at a raised one.
    sufficient_steps = SUFFICIENT_STEPS_PER_TOKEN * np.count_nonzero(np.bincount(corpus.tokens))
    needed_epochs = min(DEFAULT_EPOCHS, sufficient_steps / token_count)
    raised = min(config.learning_rate * float(needed_epochs / epochs), MAX_RAISED_RATE)
    return epochs, max(config.learning_rate, raised)


def _count_repeats(corpus: Corpus, booked_repeats: int) -> np.ndarray:
    return np.where(corpus.booked >= 0, booked_repeats, 1)


def build_negative_pools(counts: np.ndarray, markets: np.ndarray) -> Negatives:
    """Return the sampling tables for tokens with these `counts` and `markets`.

    A token in market -1 has no market negatives, and one with a count of 0 is never sampled.
    """
    cumulative_weights = np.cumsum(counts**NOISE_POWER)
    slots = NOISE_SLOTS_PER_TOKEN * np.count_nonzero(counts)
    noise = np.searchsorted(
        cumulative_weights, (np.arange(slots) + 0.5) * cumulative_weights[-1] / slots
    )
    members = np.flatnonzero((counts > 0) & (markets >= 0))
    members = members[np.argsort(markets[members], kind="stable")]
    start, end = (
        np.searchsorted(markets[members], markets, side=side) for side in ("left", "right")
    )
    return Negatives(noise.astype(np.int32), members.astype(np.int32), start, end - start)


def train_skipgram(
    corpus: Corpus,
    vocabulary_size: int,
    config: SkipGramConfig,
    seed: int = 0,
    markets: np.ndarray | None = None,
    booked_repeats: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the input and output vectors, with zeros for tokens that are not in `corpus`.

    A subclass of `SkipGramConfig` enables a further term by having that field of `Terms`.
    """
    rng = np.random.default_rng(seed)
    counts = np.bincount(corpus.tokens, minlength=vocabulary_size)
    inputs, outputs = np.zeros((2, vocabulary_size, config.dimensions), np.float32)
    if not counts.any():
        return inputs, outputs
    inputs[counts > 0] = (
        rng.uniform(-1, 1, (np.count_nonzero(counts), config.dimensions)) / config.dimensions
    )
    pools = build_negative_pools(
        counts, np.full(vocabulary_size, -1) if markets is None else markets
    )
    terms = Terms(**config.model_dump(include=set(Terms._fields)))
    sentences = np.repeat(np.arange(len(corpus.booked)), _count_repeats(corpus, booked_repeats))
    epochs, rate = plan_epochs(corpus, config, booked_repeats)
    schedule = np.linspace(rate, FINAL_LEARNING_RATE, epochs + 1)

    def train_shard(order: np.ndarray, epoch: int, state: np.uint64) -> None:
        rates = np.linspace(
            schedule[epoch], schedule[epoch + 1], len(order), endpoint=False, dtype=np.float32
        )
        train_sentences(
            inputs, outputs, corpus, pools, terms, order, rates, state, (0,) * config.dimensions
        )

    with ThreadPoolExecutor(config.threads) as pool:
        for epoch in range(epochs):
            shards = np.array_split(rng.permutation(sentences), config.threads)
            states = rng.integers(2**64, size=config.threads, dtype=np.uint64)
            list(pool.map(train_shard, shards, [epoch] * config.threads, states))
    if not np.isfinite(np.square(inputs, dtype=np.float64).sum().astype(np.float32)):
        raise TravelError(
            "The embeddings diverged. Lower learning_rate or the weights of the terms."
        )
    return inputs, outputs
