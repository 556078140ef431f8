"""Inside a project, the `lungfusion` command runs that project's own code, as `dvc repro` does."""

import os
import re
import sys
from pathlib import Path

from lungfusion import __version__
from lungfusion.locations import PACKAGE, project_root

FROM_THE_INSTALLATION = ("init", "upgrade")


def launch() -> None:
    if not set(sys.argv[1:2]) & set(FROM_THE_INSTALLATION) and (source := _project_source()):
        search_path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-P", "-m", PACKAGE.name, *sys.argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONPATH": search_path})
    from lungfusion.cli.main import main

    main()


def _project_source() -> Path | None:
    """The project's `src`, if it should run in place of this code."""
    root = project_root()
    init = root / "src" / PACKAGE.name / "__init__.py"
    # A queued experiment runs a copy of the project from under its .dvc folder.
    if not (root / ".dvc").is_dir() or not init.is_file() or PACKAGE.is_relative_to(root.resolve() / ".dvc"):
        return None
    if init.resolve().parent == PACKAGE:
        return None
    if init.stat().st_uid != os.getuid():  # as git does, for a folder that someone else could have planted
        reason = "belongs to another user"
    elif _release(init.read_text(encoding="utf-8")) < _release(f'__version__ = "{__version__}"'):
        reason = "is of an earlier release, which `lungfusion upgrade` replaces"
    else:
        return root / "src"
    print(f"note: the installed code runs, since {init.parent} {reason}", file=sys.stderr)
    return None


def _release(source: str) -> list[int]:
    found = re.search(r'__version__ = "(\d+)\.(\d+)\.(\d+)', source)
    return [int(number) for number in found.groups()] if found else []
