"""The outcome of checking a dataset."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    message: str
    blocking: bool = False
    """A failed blocking check stops all downstream assets. Any other failure is a warning."""
    unexpected_values: tuple[str, ...] = ()
    """A sample of the values that failed an expectation."""
