"""The shape of the code, and that the manual matches it."""

import ast
import re
import shlex
import sys
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import typer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from processes import REPOSITORY, run

from lungfusion.cli.main import app
from lungfusion.detection.manifest import read_manifest
from lungfusion.imports import hash_code
from lungfusion.locations import MODELS
from lungfusion.scans.volume_files import write_volume_file

LAYERS = [
    *("public", "errors", "locations", "files", "imports", "settings", "scratch", "parallel", "tables"),
    *(
        "scans",
        "candidates",
        "datasets",
        "networks",
        "findings",
        "reports",
        "tracking",
        "detection",
        "batches",
        "evaluation",
    ),
    *("monitoring", "transforms", "training", "packaging", "assessment", "serving", "registry", "pipeline", "cli"),
]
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


@pytest.mark.parametrize("bundle", sorted(REPOSITORY.glob("bundles/*")), ids=lambda path: path.name)
def test_a_bundle_has_the_shared_files_and_points_only_at_public_names(bundle):
    for group in ("all", "classifiers") if bundle.name in MODELS else ("all",):
        for path in (shared := REPOSITORY / "configs/bundle" / group).rglob("*.*"):
            assert (bundle / path.relative_to(shared)).read_bytes() == path.read_bytes(), "run `make bundles`"
    assert f"Version `{read_manifest(bundle).version}`" in (bundle / "docs/README.md").read_text()
    configs = "".join(path.read_text() for path in bundle.glob("configs/*.yaml"))
    targets = re.findall(r"lungfusion\.(\w+)\.([\w.]+)", configs)
    assert len(targets) > 10
    for package, name in targets:
        assert callable(import_module(f"lungfusion.{package}").__getattr__(name))


@pytest.mark.parametrize("stage", ["prepare", "split", "calibrate", "evaluate", "package"])
def test_a_stage_depends_on_every_module_that_python_loads_for_it(stage):
    listing = f"import sys, lungfusion.pipeline.{stage}; print(*sys.modules)"
    loaded = {name.replace(".", "/") + ".py" for name in run(sys.executable, "-c", listing).split()}
    ours = {name for name in loaded if (SOURCE.parent / name).is_file()} - {"lungfusion/public.py"}
    assert len(ours) > 5 and ours <= set(hash_code([f"lungfusion.pipeline.{stage}"]))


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
