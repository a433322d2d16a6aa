"""Logs a stored result to MLflow."""

import os

from travel_dagster.errors import TravelError, require_extra
from travel_dagster.experiments.history import build_standings, flatten_settings
from travel_dagster.experiments.results import Result

LOGGED_SECTIONS = ("sources", "strategies", "training", "evaluation", "rules", "period", "periods")
"""`tables` is left out, because it may hold a database's address."""


def log_to_mlflow(result: Result, experiment_name: str) -> str:
    """Log `result` as a run at MLflow's configured tracking URI, and return the run's id."""
    require_extra("mlflow", "Logging to MLflow", "mlflow")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient, MlflowException

    facts = result.facts
    settings = {key: value for key, value in facts["settings"].items() if key in LOGGED_SECTIONS}
    parameters = dict(flatten_settings(settings)) | {
        key: facts[key] for key in ("data", "code", "last_day", "seed", "k")
    }
    tags = {
        "result": result.number,
        "mlflow.note.content": facts.get("note"),
        "mlflow.source.git.commit": facts.get("commit"),
        "leakage": "not verified" if result.is_imported else None,
    }
    try:
        client = MlflowClient()
        experiment = client.get_experiment_by_name(experiment_name)
        run_id = client.create_run(
            experiment.experiment_id if experiment else client.create_experiment(experiment_name),
            tags={key: str(value) for key, value in tags.items() if value},
            run_name=facts.get("name") or f"result {result.number}",
        ).info.run_id
        for key, value in parameters.items():
            client.log_param(run_id, key, value)
        for row in build_standings(facts).iter_rows(named=True):
            client.log_metric(run_id, "{track}/{strategy}/ndcg".format(**row), row["ndcg"])
        client.set_terminated(run_id)
    except MlflowException as error:
        raise TravelError(f"Result {result.number} is saved, but MLflow failed: {error}") from None
    return run_id
