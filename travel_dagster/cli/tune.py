"""`travel-dagster tune`."""

from functools import partial
from pathlib import Path

import click

from travel_dagster.cli import PROJECT


@click.command()
@PROJECT
@click.argument("name", default="default")
@click.option(
    "--trials",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="In all, with finished ones.",
)
@click.option(
    "--search",
    "searches",
    multiple=True,
    help="What to vary instead of NAME's usual settings: KEY=LOW..HIGH, KEY=[A, B] or "
    "sources.SOURCE. Repeatable.",
)
@click.option(
    "--periods",
    type=click.IntRange(1),
    default=2,
    show_default=True,
    help="How many to measure a trial on.",
)
@click.option(
    "--metric", default="ndcg", show_default=True, help="The leaderboard metric to optimize."
)
def tune(
    project: Path, name: str, trials: int, searches: tuple[str, ...], periods: int, metric: str
) -> None:
    """Search the settings of a source or of a strategy's reranker, and print the TOML to keep.

    It measures on periods before the evaluated ones. Repeat the command to resume a search.
    """
    from travel_dagster.experiments.results import find_result, list_results
    from travel_dagster.experiments.search_space import build_search_space
    from travel_dagster.experiments.tuning import Search, Trial
    from travel_dagster.project.folder import ProjectFolder

    def print_trial(trial: Trial) -> None:
        settings = ", ".join(
            f"{key.rpartition('.')[2]} = {value}" for key, value in trial.settings.items()
        )
        score = f"{search.metric_info.label} {trial.mean:.4f}"
        log(f"{trial.number:4}  {score}  {settings or 'the present settings'}")

    log, directory = partial(click.echo, err=True), ProjectFolder(project)
    search = Search(directory, name, build_search_space(directory, name, searches), periods, metric)
    simulated = " of simulated data" * directory.config.simulated
    start, end = search.evaluated_periods[0].key, search.evaluated_periods[-1].next_key
    log(f"Tuning {name} on requests{simulated} from {start} to before {end}.")
    finished_trials = search.load_trials()
    if finished_trials:
        log(f"Resuming after trial {finished_trials[-1].number}.")
    result = search.run(trials, print_trial)
    log(f"\n{result.gain.sentence}")
    if result.gain.gain * (1 if result.gain.higher_is_better else -1) <= 0:
        log("Keep the present settings.")
        return
    log("To keep it, merge this into travel.toml:\n")
    click.echo(result.toml)
    if list_results(directory):
        command = f"travel-dagster compare {project} {name} {name}@{find_result(directory).number}"
        log(
            f"Then `travel-dagster run {project}` and `{command}` test it on periods that the "
            "search did not see."
        )
