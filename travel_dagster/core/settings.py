"""The base class of the settings in travel.toml."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable settings that reject unknown keys. The manual quotes each field's docstring."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def find_model_classes(annotation: Any) -> list[type[BaseModel]]:
    """Return the Pydantic model classes that the type `annotation` contains."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in find_model_classes(argument)]
