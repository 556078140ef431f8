"""Install the lowest or the newest versions that pyproject.toml allows, and predict, train and export with them.

python scripts/check_versions.py lowest newest
"""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
REQUIREMENTS = [Requirement(each) for each in PROJECT["dependencies"]]
TINY = "{epochs: 1, steps_per_epoch: 3, batch_size: 8, scoring: {candidates_per_scan: 30}}"
WRITE_DICOM = f"""
import pathlib, sys
sys.path.append({str(REPOSITORY / "tests")!r})
from dataclasses import replace
from dicom_files import slices_of, write
from lungfusion.datasets.phantom import make_phantom
from lungfusion.scans.volume_files import write_volume_file
scan = make_phantom(7, 1)[0].upright()
write(slices_of(replace(scan, hu=scan.hu.clip(-1024))), pathlib.Path("scans/dicom"))
write_volume_file(pathlib.Path("scans/chest.nii.gz"), scan)
"""


def lowest(requirement: Requirement) -> str:
    (floor,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return f"{requirement.name}=={floor}"


def check(end: str, folder: Path) -> None:
    programs = folder / "env" / "bin"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW_", "PYTHONPATH"))}
    environment["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"

    def run(*command: object, cwd: Path = folder) -> str:
        result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{end}: {command[:3]} failed\n{result.stdout[-3000:]}{result.stderr[-3000:]}")
        return result.stdout

    run(sys.executable, "-m", "venv", "env")
    pins = {"lowest": list(map(lowest, REQUIREMENTS)), "newest": []}[end]
    run("pip", "install", "--quiet", "--no-compile", REPOSITORY, *pins)
    installed = {canonicalize_name(each["name"]): each for each in json.loads(run("pip", "list", "--format", "json"))}
    print(f"{end}:", ", ".join(f"{r.name} {installed[canonicalize_name(r.name)]['version']}" for r in REQUIREMENTS))

    run("python", "-c", WRITE_DICOM)
    run("lungfusion", "predict", "scans", "-o", "out")
    if len((folder / "out" / "findings.csv").read_text().splitlines()) < 3:
        sys.exit(f"{end}: predict found no nodule")
    run("lungfusion", "init", project := folder / "project")
    (project / "configs" / "phantoms.yaml").write_text("patients: 6\n")
    (project / "params.yaml").write_text(f"recipe: demo\ndata: configs/phantoms.yaml\nmsh_cnn: {TINY}\nmfmpf: {TINY}\n")
    run("dvc", "repro", cwd=project)
    run("lungfusion", "register", "outputs/msh_cnn/package", cwd=project)
    for model in ("msh_cnn", "mfmpf"):
        run("lungfusion", "export", f"outputs/{model}/package", "-o", folder / model, cwd=project)
    print(f"{end}: predict, dvc repro, register and export work", flush=True)


if __name__ == "__main__":
    for end in sys.argv[1:]:
        with TemporaryDirectory() as folder:
            check(end, Path(folder))
