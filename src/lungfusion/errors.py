"""The one error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message names the file, the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest one that exists."""
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    return InputError(f"unknown {kind} '{name}'" + (f"; did you mean '{nearest[0]}'?" if nearest else ""))


def root_cause(error: BaseException) -> BaseException:
    """The `InputError` or `OSError` behind an exception that MONAI or PyTorch wrapped in its own."""
    while not isinstance(error, InputError | OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error
