"""From raw data to a served model and a zoo bundle, with real servers on loopback."""

import json
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import raw_data
from dicom_files import slices_of, write, zipped
from packaging.requirements import Requirement
from processes import (
    FEW,
    LEARNS,
    REPOSITORY,
    TINY,
    invoke,
    invoke_record,
    mlflow_server,
    new_project,
    run,
    server,
    set_params,
)

import lungfusion
from lungfusion.candidates.matching import hits
from lungfusion.datasets.phantom import make_phantom
from lungfusion.datasets.prepare import prepare
from lungfusion.datasets.settings import Source
from lungfusion.datasets.store import open_store
from lungfusion.evaluation.scored import score_patients
from lungfusion.locations import BUNDLES, MODELS
from lungfusion.registry.gate import Contender
from lungfusion.scans.lesion_grids import SEARCH_SHAPE
from lungfusion.scans.sampler import read_views
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tables import XYZ

pytestmark = pytest.mark.slow


def test_from_raw_data_to_a_served_champion(tmp_path, phantom, cli, monkeypatch):
    raw_data.own(tmp_path / "raw", 10)
    source = {"kind": "points", "found_per_scan": 50}
    origin = new_project(
        tmp_path / "origin", recipe="own", data=str(tmp_path / "raw"), sources=[source], msh_cnn=LEARNS
    )
    clone, chest = tmp_path / "clone", tmp_path / "chest.nii.gz"
    write_volume_file(chest, phantom[0])
    promote = ("promote", "msh_cnn", "--policy", "demo")
    with mlflow_server(tmp_path) as (url, _):
        client = mlflow.MlflowClient(url, url)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)

        def do(*arguments, status=0):
            outcome = cli(*arguments)
            assert outcome.status == status, outcome.err
            return outcome.out + outcome.err

        def champion():
            return client.get_model_version_by_alias("msh_cnn", "champion")

        def rebuild(**settings):
            set_params(clone, msh_cnn=settings)
            assert "Running stage 'prepare'" not in run("dvc", "repro", "--allow-missing", "package@msh_cnn")
            do("register")

        run("dvc", "remote", "add", "--default", "remote", tmp_path / "remote", cwd=origin)
        for command in ("dvc repro package@msh_cnn", "git add --all", "git commit -m Train", "dvc push"):
            run(*command.split(), cwd=origin)
        shutil.rmtree(tmp_path / "raw")
        run("git", "clone", origin, clone)
        monkeypatch.chdir(clone)
        run("dvc", "pull", "--allow-missing")
        do("register")
        assert "fewer than 20" in do("promote", "msh_cnn", status=1)
        do(*promote, "--reason", "first release")
        assert champion().version == "1" and client.get_run(champion().run_id).data.params["epochs"] == "4"
        record = json.loads(champion().tags[max(key for key in champion().tags if key.startswith("history."))])
        assert (record["event"], record["why"]) == ("approved", "first release") and record["who"] and record["when"]

        rebuild(scoring=FEW["scoring"] | {"flip_threshold": -1.000001})  # another version, and no regression
        with ThreadPoolExecutor(2) as both:
            said = list(both.map(lambda _: run("lungfusion", *promote), range(2)))
        assert sorted("already" in each for each in said) == [False, True] and champion().version == "2"

        rebuild(**TINY, learning_rate=1e-6)
        assert "below the champion's" in do(*promote, status=1)
        assert champion().version == "2"

        expected = lungfusion.predict(chest, model=origin / "outputs/msh_cnn/package").findings
        ours = ("lungfusion", "serve", "--model", "models:/msh_cnn@champion")
        stock = ("mlflow", "models", "serve", "-m", "models:/msh_cnn@champion", "--env-manager", "local")
        for command in (ours, stock):
            with server(*command, cwd=tmp_path) as (address, _):
                served = pd.DataFrame(invoke(address, chest).json()["predictions"])
            assert list(served) == [*expected, "model_version"]
            assert set(served.model_version) == {champion().tags["package"]}
            np.testing.assert_allclose(served.probability, expected.probability, atol=1e-5)

        do("rollback", "msh_cnn")
        assert champion().version == "1"
        assert "no earlier champion" in do("rollback", "msh_cnn", status=1)
        assert "champion" in next(line for line in do("models").splitlines() if "msh_cnn" in line)

        set_params(clone, split={"seed": 5})
        run("dvc", "repro", "--allow-missing", "split")
        assert "not the frozen one" in do(*promote, status=1)


def test_every_interface_agrees_on_a_real_scan(real_data, cli):
    folder = real_data / "lidc/LIDC-IDRI-0003"
    archive, scan = zipped(Path(shutil.copytree(folder, "series"))), lungfusion.read_scan(folder)
    prepare(folder, [Source(kind="lidc", found_per_scan=5)], Path("store"), workers=1)
    store = open_store("store")
    for name in MODELS:
        assert cli("register", name, "--name", "both").status == 0
    uris = [f"models:/both/{version}" for version in (1, 2)]
    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/mlflow.db")
    side_by_side = [mlflow.pyfunc.load_model(uri) for uri in uris]
    mlflow.set_tracking_uri(None)

    for name, uri, pyfunc in zip(MODELS, uris, side_by_side, strict=True):
        bundle, python = REPOSITORY / "bundles" / name, lungfusion.predict(folder, model=name).findings
        assert len(python) >= 3 and cli("predict", folder, "-o", "cli", "--model", uri).status == 0
        run(
            *(sys.executable, "-m", "monai.bundle", "run", "--config_file", bundle / "configs/inference.yaml"),
            *("--bundle_root", bundle, "--dataset_dir", folder, "--output_dir", "bundle"),
        )
        with server("lungfusion", "serve", "--model", name) as (url, _):
            http = pd.DataFrame(invoke(url, archive).json()["predictions"])
        as_bytes = pd.DataFrame({"scan": [archive.read_bytes()], "filename": ["a.zip"]})
        direct = pyfunc.predict(as_bytes if name == MODELS[0] else [invoke_record(archive)])  # or as over HTTP
        for other in (pd.read_csv("cli/findings.csv"), pd.read_csv("bundle/findings.csv"), direct, http):
            pd.testing.assert_frame_equal(other[list(python)], python, check_dtype=False, atol=1e-3, rtol=1e-3)

        # The evaluate stage and the gate both go through score_patients.
        staged = score_patients(lungfusion.load_model(name), store).marks.sort_values("logit", ascending=False)
        gate = Contender.load(uri).measure(store)
        np.testing.assert_allclose(staged[XYZ][: len(python)], python[XYZ], atol=1e-3)
        on_nodule = hits(python[XYZ].to_numpy(), store.nodules)
        np.testing.assert_allclose(gate.lesions.probability, python.probability[on_nodule.argmax(axis=0)], atol=1e-5)
        ignored = on_nodule.any(axis=1) | hits(python[XYZ].to_numpy(), store.excluded).any(axis=1)
        assert len(gate.false) == (~ignored).sum()

        model = lungfusion.load_model(name)
        image = (read_views(scan, python[XYZ].to_numpy(), model.views).numpy().clip(-1000, 400) + 1000) / 1400
        graph = onnxruntime.InferenceSession(bundle / "models/model.onnx")
        flips = [(), (2, 3), (2, 4), (3, 4)] if image.ndim == 5 else [(), (2,), (3,), (2, 3)]
        logits = np.mean([graph.run(None, {"image": np.flip(image, axes).copy()})[0] for axes in flips], axis=0)
        np.testing.assert_allclose(
            model.manifest.operating_point.probability(logits[:, -1]), python.probability, atol=0.02
        )


def only_these_libraries(names, folder):
    """A folder of links to the installed copies of these distributions and of what they require."""
    folder.mkdir()
    pending, seen = list(names), set()
    while pending:
        if (library := distribution(pending.pop())).name not in seen:
            seen.add(library.name)
            needs = map(Requirement, library.requires or ())
            pending += [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
            for top in {file.parts[0] for file in library.files} - {"..", *(each.name for each in folder.iterdir())}:
                (folder / top).symlink_to(library.locate_file(top))
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("split") / "project", 10)
    run("dvc", "repro", "split", cwd=project)
    return project


@pytest.mark.parametrize("name", BUNDLES)
def test_an_export_passes_the_zoos_checks_and_runs_without_lungfusion(name, project, cli, tmp_path):
    assert cli("export", name, "-o", "zoo").status == 0
    assert "not empty" in cli("export", name, "-o", "zoo").error()
    with zipfile.ZipFile("zoo.zip") as archive:
        archive.extractall("unpacked")
    bundle = tmp_path / "unpacked/zoo"
    for needed in ("LICENSE", "docs/README.md", "docs/data_license.txt", "models/model.pt"):
        assert 0 < (bundle / needed).stat().st_size < 25 << 20
    metadata = json.loads((bundle / "configs/metadata.json").read_text())
    assert metadata["version"] in metadata["changelog"]

    libraries = only_these_libraries(["monai", *metadata["required_packages_version"]], tmp_path / "libraries")

    def bare(*arguments, cwd=tmp_path, status=0):
        return run(sys.executable, "-S", *arguments, cwd=cwd, status=status, PYTHONPATH=str(libraries))

    assert "No module named" in bare("-c", "import mlflow", status=1)
    assert "No module named" in bare("-c", "import lungfusion.errors", status=1)
    scan = make_phantom(21, 0, mass=True)[0].upright()
    series = write(slices_of(replace(scan, hu=scan.hu.clip(-1024))), tmp_path / "series")
    config = ("--config_file", bundle / "configs/inference.yaml", "--bundle_root", bundle)
    bare("-m", "monai.bundle", "run", *config, "--dataset_dir", series, "--output_dir", "out")
    if name in MODELS:
        expected, shape = (
            lungfusion.predict(series, model=name).findings,
            lungfusion.load_model(name).views.offsets.shape[:-1],
        )
    else:
        expected, shape = lungfusion.predict(series).findings.query("diameter_mm > 25"), SEARCH_SHAPE
    compared = [*XYZ, "diameter_mm", *(["probability"] if name in MODELS else [])]
    np.testing.assert_allclose(pd.read_csv("out/findings.csv")[compared], expected[compared], atol=0.02, rtol=0.005)
    assert len(expected) and any(Path("out").glob("*/outlines.nii.gz"))

    meta = ("--meta_file", bundle / "configs/metadata.json")
    bare("-m", "monai.bundle", "verify_net_in_out", "network_def", *config, *meta, cwd=bundle)
    bare("-m", "monai.bundle", "ckpt_export", "network_def", *config, *meta, "--filepath", "again.ts", cwd=bundle)
    compare = f"""
import monai, torch
network = monai.bundle.load("zoo", bundle_dir="..", device="cpu").eval()
assert type(monai.bundle.load("zoo", bundle_dir="..", workflow_type="inference")) is type(network)
image = torch.rand(3, *{list(shape)})
torch.testing.assert_close(torch.jit.load("models/model.ts")(image), network(image), atol=1e-3, rtol=1e-3)
"""
    bare("-c", compare, cwd=bundle)

    flags = [part for key, value in TINY.items() for part in (f"--{key}", value)]
    bare(
        *("-m", "monai.bundle", "run", "--config_file", bundle / "configs/train.yaml", "--bundle_root", bundle, *flags),
        *("--dataset_dir", project / "outputs/store", "--split_file", project / "outputs/split.json"),
        *(
            "--initial_weights",
            bundle / "models/model.pt",
            "--fusion_steps",
            1,
            "--val_steps",
            1,
            "--output_dir",
            "tuned",
        ),
    )
    parent, child = (json.loads((folder / "lineage.json").read_text()) for folder in (bundle / "models", Path("tuned")))
    assert set(parent["seen"]) < set(child["seen"])
