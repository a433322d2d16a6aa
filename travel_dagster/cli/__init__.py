"""The commands. Each module holds the command of its name, and defers its heavy imports."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

import click

from travel_dagster.errors import TravelError

PROJECT = click.argument("project", type=click.Path(file_okay=False, path_type=Path))
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUT = click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="A .csv or .parquet file.",
)
LENGTH = click.option(
    "-k",
    type=click.IntRange(1, 100_000),
    default=10,
    show_default=True,
    help="The length of each list.",
)
FORMAT = click.option(
    "--format", "form", type=click.Choice(["table", "csv"]), default="table", show_default=True
)


def validate_output_path(out: Path, *inputs: Path | None) -> None:
    """Raise TravelError if `out` is the same file as one of `inputs`."""
    if out.exists() and any(path and out.samefile(path) for path in inputs):
        raise TravelError(f"--out would overwrite the input {out}. Choose another file.")


class LazyCommandGroup(click.Group):
    """Imports a command's module on use, and prints expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [
            module.name.replace("_", "-")
            for module in pkgutil.iter_modules(__path__)
            if not module.name.startswith("_")
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = cmd_name.replace("-", "_")
        return getattr(importlib.import_module(f"{__name__}.{name}"), name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (TravelError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=LazyCommandGroup)
@click.version_option(package_name="travel-dagster")
def main() -> None:
    """Turn travel logs into a recommender that you have measured and can ship."""
