"""The pipeline's stages, which the Dagster assets and `run_backtest` both call.

Each `get_*_settings` function returns the code and the settings that a stage's result depends on.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from travel_dagster.config.plan import Plan
from travel_dagster.core.checks import Check
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.deals import convert_deals_to_items
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.market_checks import check_markets
from travel_dagster.dataset.schema import INPUT_TABLES, Tables
from travel_dagster.dataset.timeline import Period
from travel_dagster.engine.chunks import SINGLE_SHARD, Shard
from travel_dagster.engine.past_requests import PastRequests, RequestCap
from travel_dagster.engine.sampling import make_samples
from travel_dagster.evaluation.backtest import evaluate_shard, join_shards
from travel_dagster.evaluation.tracks import Track
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.ingest.suites import DATA_DOCS_DIRECTORY, check_table
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import build_backtest_engine, build_source, get_source_class
from travel_dagster.rank.checks import check_leaks, check_trained
from travel_dagster.rank.sample_checks import check_feature_drift, check_samples
from travel_dagster.rank.samples import Samples
from travel_dagster.rank.statistics import fit_statistics
from travel_dagster.rank.training import train_reranker
from travel_dagster.recall.base import SOURCES
from travel_dagster.store.artifact import Artifact, compute_digest
from travel_dagster.store.code_version import Stage

READABLE = "readable"
"""The check of an input table that fails when its files cannot be read."""
Checked = tuple[Artifact, list[Check]]
Models = Mapping[str, Artifact]
"""The artifacts of the `list_model_assets` of one period, by asset name."""


def get_table_settings(project: ProjectFolder) -> Stage:
    return Stage.from_code("ingest.suites", settings=project.config.tables)


def build_input_table(project: ProjectFolder, name: str, input_files: Artifact) -> Checked:
    """Return the input table `name` and the results of its expectation suite."""
    docs_directory = project.path / DATA_DOCS_DIRECTORY
    arguments = name, input_files, project.config.tables, docs_directory
    checks = project.executor.submit(_check_input_table, *arguments).result()
    readable = Check(READABLE, True, "Every file was read, and has the required columns.")
    return {"table": input_files[name].lazy().collect()}, [readable, *checks]


def _check_input_table(
    name: str, input_files: Artifact, config: TablesConfig, docs_directory: Path
) -> list[Check]:
    tables = input_files | {name: input_files[name].lazy().collect()}
    return check_table(name, tables, config, docs_directory)


def get_category_settings(project: ProjectFolder) -> Stage:
    return Stage.from_code("text.categories", settings=project.config.categories)


def predict_categories(project: ProjectFolder, items: Artifact) -> Artifact:
    from travel_dagster.text.categories import fill_categories

    return {"table": fill_categories(items["table"], project.config.categories)}


def get_dataset_inputs(plan: Plan, offers: str) -> dict[str, str]:
    """Return the asset that supplies each table of the dataset of `offers`."""
    assets = {name: name for name in INPUT_TABLES if plan.has(name)}
    if plan.has("items.name", "items.category"):
        assets["items"] = "categories"
    if not plan.has("availability.valid_from"):
        assets.pop("availability", None)  # Only the live catalogue reads a snapshot.
    if offers != "places":
        assets.pop("impressions", None)
    return assets


def get_dataset_settings(project: ProjectFolder) -> Stage:
    return Stage.from_code("dataset", settings=[project.config.timezone, project.config.target])


def build_dataset(project: ProjectFolder, offers: str, inputs: Mapping[str, Artifact]) -> Artifact:
    """Encode the tables in `inputs`, which may be LazyFrames, with dense ids."""

    def collect_tables() -> Tables:
        assets = get_dataset_inputs(project.plan, offers)
        frames = {name: inputs[asset]["table"].lazy().collect() for name, asset in assets.items()}
        return convert_deals_to_items(Tables(**frames)) if offers == "deals" else Tables(**frames)

    # No variable references the tables here, so `encode` can free each log after encoding it.
    return encode(collect_tables(), project.config.timezone, project.config.target).to_artifact()


def get_history_settings(project: ProjectFolder) -> Stage:
    return Stage.from_code("dataset", settings=project.config.evaluation.k)


def cut_history(project: ProjectFolder, offers: str, period: Period, dataset: Dataset) -> Checked:
    """Return the end of `period` and a digest of the dataset up to then. No row is copied."""
    history = dataset.until(period.end)
    checks = check_markets(history, project.config.evaluation.k) if offers == "places" else []
    return {"end": period.end, "content": compute_digest(history.to_artifact())}, checks


def get_statistics_settings() -> Stage:
    return Stage.from_code(fit_statistics)


def get_source_settings(project: ProjectFolder, name: str) -> Stage:
    plan = project.plan
    settings = [
        plan.kinds[name],
        plan.sources[name],
        plan.get_source_digest(name),
        project.config.seed,
    ]
    return Stage.from_code(*_list_source_code(plan, [name]), settings=settings)


def _list_source_code(plan: Plan, names: Iterable[str]) -> list[Any]:
    """Return the code of the sources `names`. A plugin may use any shipped source's helpers."""
    return [
        "recall" if plan.get_source_digest(name) else get_source_class(plan, name) for name in names
    ]


def fit_source(project: ProjectFolder, name: str, history: Dataset, upstream: Models) -> Checked:
    """Fit the source `name`. `upstream` holds the models that its class lists as `upstream`."""
    plan = project.plan
    source_class = get_source_class(plan, name)
    with SOURCES.get(plan.kinds[name], plan.plugins).report_errors():
        model = source_class.fit(plan.sources[name], history, project.config.seed, **upstream)
    return model, [build_source(plan, name, model).check(history.catalogue)]


def get_recipe(project: ProjectFolder, strategies: Sequence[str]) -> dict[str, Any]:
    """Return the settings that determine the lists of `strategies` in a backtest."""
    plan = project.plan
    selected = {name: plan.strategies[name] for name in strategies}
    sources = {
        name: plan.sources[name]
        for strategy in selected.values()
        for name in strategy.sources or ()
    }
    return {
        "strategies": selected,
        "sources": sources,
        "plugins": plan.get_plugin_digests(strategies),
        "rules": project.config.rules.drop_blacklist(),
        "seed": project.config.seed,
    }


def get_samples_settings(project: ProjectFolder, strategy: str) -> Stage:
    training = project.config.training
    recall_settings = project.plan.strategies[strategy].get_recall_settings()
    plugins = project.plan.get_plugin_digests([strategy], learners=False)
    recipe = get_recipe(project, [strategy])
    recipe |= {"strategies": recall_settings, "plugins": plugins}
    settings = [recipe, training.model_dump(mode="json", exclude={"periods"})]
    sources = _list_source_code(project.plan, recipe["sources"])
    return Stage.from_code(make_samples, Track, "rank", *sources, settings=settings)


def build_samples(
    project: ProjectFolder, name: str, period: Period, history: Dataset, models: Models
) -> Checked:
    """Return the training samples of the strategy `name`. `models` are the previous period's."""
    samples = build_sample_share(project, name, period, history, models, SINGLE_SHARD)
    return samples, check_samples(Samples(**samples))


def build_sample_share(
    project: ProjectFolder,
    name: str,
    period: Period,
    history: Dataset,
    models: Models,
    share: Shard,
) -> Artifact:
    strategy, training = project.plan.strategies[name], project.config.training
    cap = RequestCap(training.requests, project.config.seed, many_users=True)
    track = project.plan.get_training_track(name)
    requests = track.build_requests(history, period.start, cap, project.config.rules.repeats)
    engine = build_backtest_engine(project, history, models)
    return make_samples(engine, strategy, requests, training.negatives, share).to_artifact()


def join_samples(shards: Sequence[Artifact]) -> Checked:
    """Concatenate the results of `build_sample_share`, in order."""
    samples = Samples.concatenate([Samples(**shard) for shard in shards])
    return samples.to_artifact(), check_samples(samples)


def get_reranker_settings(project: ProjectFolder, strategy: str) -> Stage:
    ranker = project.plan.strategies[strategy].ranker
    assert ranker is not None
    learner_digest = project.plan.plugins.get_digests("learner", [ranker.learner])
    settings = [ranker, learner_digest, project.config.seed]
    return Stage.from_code("rank", settings=settings)


def fit_reranker(
    project: ProjectFolder, name: str, history: Dataset, samples: Mapping[str, Artifact]
) -> Checked:
    """Train the reranker of the strategy `name` on `samples`, which are by period."""
    strategy = project.plan.strategies[name]
    assert strategy.ranker is not None
    parts = [Samples(**artifact) for artifact in samples.values() if artifact]
    model = train_reranker(
        strategy.ranker, parts, project.config.seed, project.plan.plugins, history.vocabularies
    )
    checks = [check_trained(model), check_feature_drift(parts, model["importance"])]
    if strategy.learns_from == "impressions":
        checks.append(check_leaks(parts, strategy.ranker.without))
    return model, checks


def get_evaluation_settings(project: ProjectFolder, track: Track) -> Stage:
    config, recipe = project.config, get_recipe(project, track.strategies)
    settings = [track.settings, recipe, config.evaluation, config.segments]
    sources = _list_source_code(project.plan, recipe["sources"])
    code = [evaluate_shard, Track, "evaluation.metrics", "rank", *sources]
    return Stage.from_code(*code, settings=settings)


def build_requests(
    project: ProjectFolder, track: Track, period: Period, history: Dataset, limit: int | None = None
) -> PastRequests:
    """Return the evaluated requests of `period`: at most `evaluation.requests`, and `limit`."""
    config = project.config
    cap = RequestCap(
        min(config.evaluation.requests, limit or config.evaluation.requests), config.seed
    )
    return track.build_requests(history, period.start, cap, config.rules.repeats)


def evaluate_period(
    project: ProjectFolder, track: Track, period: Period, history: Dataset, models: Models
) -> Artifact:
    """Measure the strategies of `track` on `period`. `models` are the previous period's."""
    requests = build_requests(project, track, period, history)
    return join_shards(
        track, requests, [evaluate_share(project, track, requests, models, SINGLE_SHARD)]
    )


def evaluate_share(
    project: ProjectFolder, track: Track, requests: PastRequests, models: Models, share: Shard
) -> Artifact:
    config, engine = project.config, build_backtest_engine(project, requests.data, models)
    return evaluate_shard(track, engine, requests, config.evaluation.k, config.all_segments, share)
