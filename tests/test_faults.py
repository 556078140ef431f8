"""Kill each step at a seeded random moment, or fill the disk under it; then run it again."""

import os
import resource
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from processes import REPOSITORY, TINY, background, new_project, run, wait_until

from lungfusion.detection.manifest import read_manifest
from lungfusion.tracking.connection import connect

pytestmark = pytest.mark.slow
SEED = int(os.environ.get("LUNGFUSION_FAULT_SEED", 0))
STAGES = {
    "prepare": (["prepare", "configs/phantoms.yaml"], "outputs/store", "store.json"),
    "train": (["train", "msh_cnn"], "outputs/msh_cnn/training/0", "lineage.json"),
    "calibrate": (["calibrate", "msh_cnn"], "outputs/msh_cnn/detector", "0/models/manifest.json"),
    "package": (["package", "msh_cnn"], "outputs/msh_cnn/package", "models/manifest.json"),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("faults") / "project", msh_cnn=TINY | {"epochs": 12})
    run("dvc", "repro", "package@msh_cnn", cwd=project)
    demo = (REPOSITORY / "configs/promotion/demo.yaml").read_text()
    (project / "any.yaml").write_text(demo.replace(": 0.5", ": 0.0").replace("5.0", "500"))
    return project


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "project"))
    return Path.cwd()


def kill_during(command, started, within):
    with background(*command) as process:
        wait_until(lambda: started() or process.poll() is not None)
        time.sleep(np.random.default_rng([SEED, len(str(command))]).uniform(0, within))


def fails_for_lack_of_room(command, file_bytes):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))

    result = subprocess.run(command, preexec_fn=no_room, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr and "disk" in result.stderr


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("stage", "sign_of_work", "says"),
    [
        ("prepare", ".lungfusion/prepare/*/0.json", "resuming"),
        ("train", ".lungfusion/train/*/checkpoint.pt", "resuming"),
        ("calibrate", "outputs/msh_cnn/.partial-*", ""),
    ],
)
def test_a_killed_stage_leaves_no_result_and_resumes_to_the_same_one(project, stage, sign_of_work, says):
    arguments, folder, marker = STAGES[stage]
    expected = contents(folder)
    shutil.rmtree(folder)
    kill_during(["lungfusion", "stage", *arguments], lambda: any(project.glob(sign_of_work)), 0.4)
    assert not Path(folder, marker).exists()
    assert says in run("lungfusion", "stage", *arguments)
    assert contents(folder) == expected
    assert not any(Path("outputs").rglob(".partial-*"))


@pytest.mark.parametrize("stage", STAGES)
def test_a_write_that_fails_is_one_line_and_loses_no_earlier_result(project, stage):
    arguments, folder, _ = STAGES[stage]
    expected = contents(folder)

    fails_for_lack_of_room(["lungfusion", "stage", *arguments], 700_000)
    assert contents(folder) == expected


def test_the_registry_survives_kills_races_and_failing_writes(project):
    register, promote = ["lungfusion", "register"], ["lungfusion", "promote", "msh_cnn", "--policy", "any.yaml"]
    lock = Path(".lungfusion/registry.lock")
    fails_for_lack_of_room(register, 100_000)
    lock.unlink(missing_ok=True)
    kill_during(register, lock.exists, 6)
    with ThreadPoolExecutor(2) as both:
        list(both.map(lambda _: run(*register), range(2)))
    fails_for_lack_of_room(promote, 100_000)
    lock.unlink(missing_ok=True)
    kill_during(promote, lock.exists, 2)
    run(*promote)
    (version,) = connect().search_model_versions()
    assert version.tags["package"] == read_manifest(Path("outputs/msh_cnn/package")).version
    assert connect().get_model_version_by_alias("msh_cnn", "champion").version == version.version
