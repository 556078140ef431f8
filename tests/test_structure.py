"""The shape of the code, and that the manual matches it."""

import ast
import re
import shlex
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import typer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from processes import REPOSITORY, run

from lungfusion.cli.main import app
from lungfusion.scans.volume_files import write_volume_file

LAYERS = "errors locations files parallel tables scans candidates datasets networks evaluation tracking training inference reports lifecycle pipeline cli".split()  # noqa: E501, SIM905
SOURCE = REPOSITORY / "src/lungfusion"
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_a_package_imports_only_from_those_before_it():
    for path in SOURCE.rglob("*.py"):
        layer = path.relative_to(SOURCE).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            module = getattr(node, "module", None) or ""
            if module.startswith("lungfusion.") and not layer.startswith("__"):
                assert LAYERS.index(module.split(".")[1]) <= LAYERS.index(layer), f"{path} imports {module}"


def test_every_library_that_the_source_imports_is_declared():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["idc"], *extras["ray"]]
    declared = {canonicalize_name(Requirement(each).name) for each in requirements}
    sources = "\n".join(path.read_text() for path in SOURCE.rglob("*.py"))
    imported = set(
        re.findall(r"^ *(?:import (?=[\w.]+(?: as \w+)?$)|from (?=[\w.]+ import ))(\w+)", sources, re.MULTILINE)
    )
    homes = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"lungfusion"}
    assert "torch" in libraries
    assert not {name for name in libraries if declared.isdisjoint(map(canonicalize_name, homes[name]))}


def test_help_imports_nothing_heavy():
    imported = set(re.findall(r"\| +(\w+)", run(sys.executable, "-X", "importtime", "-m", "lungfusion", "--help")))
    assert "typer" in imported and not imported & {
        "numpy",
        "pandas",
        "torch",
        "monai",
        "mlflow",
        "SimpleITK",
        "pydantic",
    }


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_and_commands_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    lines = "\n".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    for _, *words in (shlex.split(line, comments=True) for line in lines if line.startswith("lungfusion ")):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)  # raises on an unknown option or a missing argument


def test_the_manuals_python_runs(phantom):
    write_volume_file(Path("chest.nii.gz"), phantom[0])
    blocks = [block for page in PAGES for block in code_blocks(page, "python")]
    for block in blocks:
        exec(block, {})
    assert len(blocks) >= 2 and Path("out/findings.csv").exists()
