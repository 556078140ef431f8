"""How commands talk to people."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn


def fail(messages: Iterable[str], label: str = "error", *, status: int = 1) -> NoReturn:
    print_notes(messages, label)
    sys.exit(status)


def print_notes(messages: Iterable[str], label: str = "note") -> None:
    for message in messages:
        print(f"{label}: {printable(message)}", file=sys.stderr)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text(_cell(row.get(column))) for column in columns))
    Console(width=None if sys.stdout.isatty() else 220).print(table)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.3f}" if isinstance(value, float) else printable(str(value))


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)
