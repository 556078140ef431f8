"""Which source files a piece of work depends on, read from the imports."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from lungfusion.files import hash_file
from lungfusion.locations import PACKAGE

SOURCE = PACKAGE.parent
DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(?:\.\w+)+")


def hash_code(names: Iterable[str]) -> dict[str, str]:
    """The hash of each file behind these dotted names: their modules, what those import, and their data files."""
    found: set[Path] = set()
    pending = [_module_of(name) for name in names]
    while pending:
        if (path := pending.pop()) and path not in found:
            found.add(path)
            pending += _needs(path) if path.suffix == ".py" else []
    return {path.relative_to(SOURCE).as_posix(): hash_file(path) for path in sorted(found)}


def names_in(config: object) -> list[str]:
    """Every dotted name in a config, in targets and in expressions."""
    return DOTTED_NAME.findall(repr(config))


def _module_of(name: str) -> Path | None:
    """The file that defines `name`, unless it is a library's. A project's `src` may hold a team's own modules too."""
    parts, folder = name.split("."), SOURCE
    if parts[0] != PACKAGE.name and SOURCE.name != "src":
        return None
    for part in parts:
        if (folder / f"{part}.py").is_file():
            return folder / f"{part}.py"
        if not (folder / part).is_dir():
            break
        folder /= part
    else:
        return None
    if not (init := folder / "__init__.py").is_file():
        return None
    if home := _public_names(init).get(part):
        return _module_of(".".join([*folder.relative_to(SOURCE).parts, home]))
    return init


def _public_names(init: Path) -> dict[str, str]:
    for node in _parsed(init).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "PUBLIC":
            return ast.literal_eval(node.value)
    return {}


def _needs(module: Path) -> Iterator[Path | None]:
    data = {path.name: path for path in module.parent.iterdir() if path.is_file() and path.suffix != ".py"}
    for node in (node for statement in _parsed(module).body if _runs(statement) for node in ast.walk(statement)):
        match node:
            case ast.Import(names):
                yield from (_module_of(alias.name) for alias in names)
            case ast.ImportFrom(parent, names, level):
                base = module.relative_to(SOURCE).parts[:-level] if level else ()
                yield from (_module_of(".".join(filter(None, [*base, parent, alias.name]))) for alias in names)
            case ast.Constant(str(text)) if text in data:
                yield data[text]


def _runs(statement: ast.stmt) -> bool:
    return not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING")


@cache
def _parsed(module: Path) -> ast.Module:
    return ast.parse(module.read_bytes(), module)
