"""The names of assets, and their stored values as library objects."""

from collections.abc import Iterable, Mapping
from typing import Any

from travel_dagster.config.plan import DEFAULT, Plan
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.schema import LOGS
from travel_dagster.engine.engine import Engine
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import INPUT_FILES, ProjectFolder
from travel_dagster.rank.features import FittedModels
from travel_dagster.rank.reranker import Reranker
from travel_dagster.recall.base import Source, get_source_kinds
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.store import Entry

DATASETS = ("dataset", "deal_dataset")
HISTORIES = ("history", "deal_history")


def get_asset_name(offers: str, name: str) -> str:
    """Return the asset `name` for `offers`: deals have their own version of it."""
    return f"deal_{name}" if offers == "deals" else name


def get_reranker_asset(strategy: str) -> str:
    return "reranker" if strategy == DEFAULT else f"reranker_{strategy}"


def get_samples_asset(plan: Plan, strategy: str) -> str:
    """Return the samples of `strategy`, named after the first ranked strategy that shares them."""
    recall_settings = plan.strategies[strategy].get_recall_settings()
    owner = next(
        name
        for name, other in plan.strategies.items()
        if other.ranker and other.get_recall_settings() == recall_settings
    )
    return "training_samples" if owner == DEFAULT else f"training_samples_{owner}"


def list_model_assets(plan: Plan, strategies: Iterable[str], rerankers: bool = True) -> list[str]:
    """Return the assets that an engine needs for `strategies`, which must have equal `offers`."""
    selected = {name: plan.strategies[name] for name in strategies}
    return [
        get_asset_name(next(iter(selected.values())).offers, "item_statistics"),
        *dict.fromkeys(
            source for strategy in selected.values() for source in strategy.sources or ()
        ),
        *(
            get_reranker_asset(name)
            for name, strategy in selected.items()
            if strategy.ranker and rerankers
        ),
    ]


def get_source_class(plan: Plan, name: str) -> type[Source[Any]]:
    return get_source_kinds(plan.plugins)[plan.kinds[name]][0]


def build_source(plan: Plan, name: str, model: Artifact) -> Source[Any]:
    return get_source_class(plan, name)(plan.sources[name], model)


def build_backtest_engine(
    project: ProjectFolder, history: Dataset, models: Mapping[str, Artifact]
) -> Engine:
    """Return an engine for the period of `history`, with the `models` of the previous period."""
    plan = project.plan
    statistics = next(model for name, model in models.items() if name.endswith("item_statistics"))
    sources = {
        name: build_source(plan, name, model)
        for name, model in models.items()
        if name in plan.sources
    }
    rerankers = {
        name: Reranker(models[get_reranker_asset(name)], plan.plugins)
        for name in plan.strategies
        if models.get(get_reranker_asset(name))
    }
    return Engine(
        FittedModels(history.catalogue, statistics, sources, plan.plugins),
        project.config.rules.drop_blacklist(),
        plan.strategies,
        rerankers,
    )


class AssetLoader:
    """Loads the values of assets. Datasets, which nearly every stage reads, are cached."""

    def __init__(self, project: ProjectFolder) -> None:
        self.project = project
        self._datasets: dict[str, tuple[str, Dataset]] = {}

    def __call__(self, asset: str, period: str | None = None) -> Any:
        """Return the value of `asset` for `period`, by default the newest."""
        return self.load(self.project.get_entry(asset, period))

    def load(self, entry: Entry) -> Any:
        """Return a `Dataset` for a dataset or a history, else the artifact.

        The logs among the input files are LazyFrames.
        """
        store = self.project.store
        if entry.asset == INPUT_FILES:
            return collect_small_tables(store.load(entry, lazy=True))
        if entry.asset not in (*DATASETS, *HISTORIES):
            return store.load(entry)
        cached_digest, _ = self._datasets.get(entry.key, (None, None))
        if cached_digest != entry.digest:
            if entry.asset in HISTORIES and store.find_stale_input(entry):
                raise TravelError(
                    f"{entry.asset} is older than its dataset. Materialize it, or use "
                    "`travel-dagster run`."
                )
            self._datasets[entry.key] = entry.digest, self.decode(entry.asset, store.load(entry))
        return self._datasets[entry.key][1]

    def decode(self, asset: str, artifact: Artifact) -> Any:
        """Return the value of `asset` whose stored form is `artifact`."""
        if asset in DATASETS:
            return Dataset.from_artifact(artifact)
        if asset in HISTORIES:
            return self(DATASETS[HISTORIES.index(asset)]).until(artifact["end"])
        return artifact


def collect_small_tables(input_files: Artifact) -> Artifact:
    """Return `input_files` with every LazyFrame collected, except those of the logs."""
    return {name: scan if name in LOGS else scan.collect() for name, scan in input_files.items()}
