"""The bundles' configs, on MONAI's engines, with real MLflow."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import raw_data
import torch
from ignite.engine import Events
from monai.bundle import create_workflow
from processes import REPOSITORY, TINY, free_port, mlflow_server, run, set_params
from test_predict import NO_SOCKETS

from lungfusion.datasets.prepare import prepare
from lungfusion.datasets.resident import Resident, stored_volumes
from lungfusion.datasets.settings import Source
from lungfusion.datasets.splitting import SplitSettings, make_split
from lungfusion.datasets.store import open_store
from lungfusion.detection.manifest import Manifest, read_manifest
from lungfusion.detection.scoring import Scoring
from lungfusion.files import read_yaml, write_json
from lungfusion.locations import MODELS
from lungfusion.scans.crops import PADDING
from lungfusion.scans.views import build_views
from lungfusion.scans.volume_files import write_volume_file
from lungfusion.tracking.connection import connect
from lungfusion.training.bundles import build
from lungfusion.training.loading import batch_loader
from lungfusion.training.replayed_step import ReplayedStep

RECIPES = sorted(path.stem for path in (REPOSITORY / "configs/recipes").glob("*.yaml"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "phantoms.yaml").write_text("patients: 6\n")
    raw_data.crops(folder / "crops", 6)
    sources = [Source(kind="phantoms", path="phantoms.yaml", found_per_scan=24), Source(kind="crops", path="crops")]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        prepare(folder, sources, folder / "store", workers=1)
    write_json(folder / "split.json", make_split(open_store(folder / "store"), SplitSettings(fusion=0.3)))
    return {"dataset_dir": str(folder / "store"), "split_file": str(folder / "split.json")}


def session(data, model="msh_cnn", **overrides):
    overrides = data | TINY | {"epochs": 3, "fusion_steps": 1, "output_dir": "result"} | overrides
    return build(REPOSITORY / "bundles" / model, ["train"], overrides, "session")[0]


def interrupt(training, iteration):
    def stop():
        raise KeyboardInterrupt

    training.trainer.add_event_handler(Events.ITERATION_COMPLETED(once=iteration), stop)
    with pytest.raises(KeyboardInterrupt):
        training.run()


def runs():
    client = connect()
    return client, client.search_runs(
        [each.experiment_id for each in client.search_experiments()], order_by=["start_time"]
    )


@pytest.mark.parametrize("model", MODELS)
def test_an_interrupted_training_resumes_to_the_same_bytes(data, model, capsys):
    session(data, model, output_dir="whole").run()
    interrupt(session(data, model), 8)
    assert not Path("result/model.pt").exists()
    session(data, model).run()
    assert "resuming after epoch 2" in capsys.readouterr().err
    assert Path("result/model.pt").read_bytes() == Path("whole/model.pt").read_bytes()

    client, (_, killed, resumed) = runs()
    assert (killed.info.status, resumed.info.status) == ("KILLED", "FINISHED")
    assert [point.step for point in client.get_metric_history(resumed.info.run_id, "loss")] == [1, 2, 3]
    assert {"val_auc", "system/cpu_utilization_percentage", "samples_per_second"} <= set(resumed.data.metrics)
    assert resumed.data.params["learning_rate"] == "0.005"
    assert resumed.data.tags["data_hash"] == open_store(data["dataset_dir"]).digest
    assert "phantom-0" not in str(resumed.data.to_dictionary()) + Path("result/lineage.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [{"learning_rate": 0.001}, {"train::loading::transforms::2::shift_mm": 2.0}, {"views::pitch": 0.8}, {"seed": 1}],
)
def test_work_made_with_other_settings_is_not_resumed(data, change, capsys):
    interrupt(session(data), 4)
    interrupt(session(data, **change), 1)
    assert "resuming" not in capsys.readouterr().err


def test_the_settings_of_foreign_objects_key_the_work_and_reach_mlflow(data, capsys):
    for weight in (1, 9):
        loss = {"_target_": "torch.nn.BCEWithLogitsLoss", "pos_weight": f"$torch.tensor({weight})"}
        noise = {"_target_": "RandGaussianNoised", "keys": "image", "std": weight / 10}
        changes = {"train::trainer::loss_function": loss, "train::preprocessing::transforms::3": noise}
        interrupt(session(data, **changes, **{"network_def::prefilter": False}), 4)
    assert "resuming" not in capsys.readouterr().err
    logged = [each.data.params for each in runs()[1]]
    assert [each["train.preprocessing.transforms.3.std"] for each in logged] == ["0.1", "0.9"]
    assert logged[1]["train.trainer.loss_function.pos_weight"] == "$torch.tensor(9)"
    assert data["dataset_dir"] not in str(logged)


def test_workers_follow_the_epochs_and_use_no_shared_memory(data):
    batches = session(data).trainer.data_loader.dataset
    loader = batch_loader(batches, torch.device("cpu"), workers=2)
    for epoch in (1, 2):
        batches.start_epoch(epoch)
        for step, there in zip(range(3), loader, strict=True):
            here = batches[step]
            assert here["blocks"].sent.equal(there["blocks"].sent) and here["row"].equal(there["row"])
            assert not there["blocks"].sent.is_shared() and not there["label"].is_shared()
        batches.scores[:] = torch.rand(len(batches.scores))


@pytest.mark.parametrize("model", MODELS)
def test_a_step_keeps_to_its_device_and_never_reads_from_it(data, model):
    """On the meta device, a tensor from the CPU is an error, and so is any value that the host asks for."""
    trainer = session(data, model, device="$torch.device('meta')", mixed_precision=False).trainer
    image, label = trainer.prepare_batch(trainer.data_loader.dataset[0], torch.device("meta"))
    trainer.loss_function(trainer.network(image), label).backward()
    assert all(weight.grad.is_meta for weight in trainer.network.parameters())
    assert not torch._dynamo.explain(trainer.network)(image).graph_break_count


def test_the_step_that_a_gpu_replays_follows_the_schedule_as_monais_does(data, monkeypatch):
    monkeypatch.setattr("lungfusion.training.replayed_step.Replayed", lambda step, device: step)
    losses = []
    for changes in ({}, {"train::trainer::iteration_update::_disabled_": False}):
        training = session(data, "mfmpf", epochs=1, **changes)
        training.trainer.run()
        losses.append(training.trainer.state.output["loss"].item())
    assert isinstance(training.trainer._process_function, ReplayedStep)
    assert isinstance(training.trainer.optimizer.param_groups[0]["lr"], float)
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_a_resident_store_gives_the_same_images_and_sends_only_changed_samples(data, monkeypatch):
    trainer, cpu = session(data, batch_size=32).trainer, torch.device("cpu")
    batches, prepare_batch = trainer.data_loader.dataset, trainer.prepare_batch
    prepare_batch.preprocessing.transforms = prepare_batch.preprocessing.transforms[2:]

    def sorted_images(batch):
        return np.array(sorted(prepare_batch(batch, cpu)[0].flatten(1).numpy(), key=np.sum))

    expected = sorted_images(streamed := batches[0])
    monkeypatch.setitem(PADDING, "cpu", PADDING["cuda"])
    assert len(streamed["blocks"].to(cpu)) < 4
    np.testing.assert_allclose(sorted_images(streamed), expected, atol=1e-4)

    prepare_batch.resident = Resident.load(stored_volumes(batches.store), cpu)
    batches.transform.transforms[-1].resident = prepare_batch.resident
    resident = batches[0]
    np.testing.assert_allclose(sorted_images(resident), expected, atol=1e-4)
    assert 0 < len(resident["blocks"].sent) < 0.7 * len(streamed["blocks"].sent)


def test_each_process_validates_its_own_share(data, monkeypatch):
    def scored(rank, processes):
        monkeypatch.setattr("lungfusion.training.batches.get_rank", lambda: rank)
        monkeypatch.setattr("lungfusion.training.batches.get_world_size", lambda: processes)
        batches = session(data).evaluator.data_loader.dataset
        return np.concatenate([batches.draw(step).places for step in range(len(batches))]), batches.labels

    (whole, labels), shares = scored(0, 1), [scored(rank, 3)[0] for rank in range(3)]
    assert [len(share) for share in shares] == [len(whole) // 3] * 3
    assert len(set(joined := np.concatenate(shares))) == len(joined) and labels[joined].sum() == labels.sum()


@pytest.mark.slow
def test_the_packaged_epoch_is_the_best_on_validation_patients(data):
    training = session(data, epochs=5, val_interval=1, learning_rate=0.05)
    training.run()
    training.evaluator.run()
    best = pd.read_csv("result/history.csv").val_average_precision.max()
    assert training.evaluator.state.metrics["val_average_precision"] == pytest.approx(best)


def test_fusion_levels_use_other_patients_and_leave_the_slice_networks_alone(data):
    training = session(data, "mfmpf")
    slices, fusion, validation = (set(part.volumes.patient_id) for part in training.patients)
    assert fusion and not (slices & fusion or slices & validation or fusion & validation)
    before = {name: value.clone() for name, value in training.network.state_dict().items()}
    training.fit_fusion(training.network, torch.device("cpu"))
    changed = {
        name.split(".")[0] for name, value in training.network.state_dict().items() if not value.equal(before[name])
    }
    assert changed == {"perspective_level", "volume_level", "feature_level"}


@pytest.mark.parametrize("model", MODELS)
def test_fine_tuning_keeps_the_parents_statistics_and_fusion_levels(data, model):
    parent = REPOSITORY / "bundles" / model / "models/model.pt"
    split = json.loads(Path(data["split_file"]).read_text())
    split["folds"]["0"] |= {"validation": [], "fusion": []}
    write_json(Path("split.json"), split)
    session(data, model, initial_weights=str(parent), epochs=1, split_file="split.json").run()
    before, after = torch.load(parent), torch.load("result/model.pt")
    kept = {name for name in before if before[name].equal(after[name])}
    learnt = {name for name in before if name.endswith("weight")}
    fused = {name for name in before if name.split(".")[0] in ("perspective_level", "volume_level", "feature_level")}
    assert {name for name in before if "running_" in name} | fused <= kept and not (learnt - fused) & kept


def test_the_parent_stands_if_no_epoch_matches_it(data):
    parent = REPOSITORY / "bundles/msh_cnn/models/model.pt"
    unlearn = {"train::trainer::loss_function": "$lambda logits, labels: (logits * (labels - labels.mean())).mean()"}
    session(data, initial_weights=str(parent), epochs=1, learning_rate=0.05, **unlearn).run()
    after = torch.load("result/model.pt")
    assert all(value.equal(after[name]) for name, value in torch.load(parent).items())
    assert json.loads(Path("result/lineage.json").read_text())["epoch"] == 0


def test_hard_negatives_are_drawn_more_often(data):
    batches = session(data, augment=False).trainer.data_loader.dataset
    negatives = torch.from_numpy(np.flatnonzero(batches.labels == 0))
    batches.remember(negatives, torch.where(negatives == negatives[3], 9.0, -9.0))
    batches.start_epoch(1)
    drawn = torch.cat([batch["row"][batch["label"][:, 0] == 0] for batch in map(batches.__getitem__, range(40))])
    assert (drawn == negatives[3]).float().mean() == pytest.approx(0.6, abs=0.1)


def test_inserted_nodules_are_at_the_centre_and_crop_edges_favour_no_class(data):
    training = session(data, batch_size=64)
    batches = training.trainer.data_loader.dataset
    batch = batches[0]
    image, labels = training.trainer.prepare_batch(batch, torch.device("cpu"))
    inserted = (batch["row"] < 0) & (labels[:, 0] == 1)
    assert inserted.sum() > 8 and image[inserted, 2, 8:12, 8:12, 8:12].mean() > 0.35

    batches.transform.transforms = batches.transform.transforms[:2]
    samples = [
        pair for step in range(12) for each in [batches[step]] for pair in zip(each["scan"], each["label"], strict=True)
    ]
    small = [[(scan.size * scan.spacing).max() < 40 for scan, label in samples if label == kind] for kind in (0, 1)]
    assert np.mean(small[0]) == pytest.approx(np.mean(small[1]), abs=0.1) and np.mean(small[0]) > 0.25


@pytest.mark.parametrize("model", MODELS)
def test_the_configs_match_the_shipped_weights_and_have_monais_properties(model, data, phantom):
    bundle = REPOSITORY / "bundles" / model
    network, views = build(bundle, ["train"], data, "network", "views")
    manifest, scoring = read_manifest(bundle), Scoring(**read_yaml(bundle / "configs/scoring.yaml"))
    configured = Manifest.of(model, network, views, scoring)
    assert (configured.network, configured.scoring) == (manifest.network, manifest.scoring)
    assert views.offsets.equal(build_views(manifest.views).offsets)
    write_volume_file(Path("chest.mha"), phantom[0])
    for name, kind, inputs in (("train", "train", data), ("inference", "infer", {"dataset_dir": "chest.mha"})):
        config = str(bundle / f"configs/{name}.yaml")
        workflow = create_workflow(config_file=config, workflow_type=kind, bundle_root=str(bundle), **inputs)
        assert workflow.check_properties() == []


def bundle_run(model, configs, data, *launcher, **overrides):
    bundle = REPOSITORY / "bundles" / model
    files = str([str(bundle / f"configs/{name}.yaml") for name in configs])
    flags = [part for key, value in (data | overrides).items() for part in (f"--{key}", value)]
    return run(*launcher, "run", "--config_file", files, "--bundle_root", bundle, *flags)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_plain_monai_trains_and_evaluates_without_simpleitk_dvc_or_a_connection(model, data):
    lean = "sys.modules.update(SimpleITK=None, dvc=None); import monai.bundle, fire; fire.Fire(monai.bundle)"
    launcher = (sys.executable, "-c", NO_SOCKETS + lean)
    output = bundle_run(model, ["train"], data, *launcher, **TINY, fusion_steps=1, output_dir="result")
    output += bundle_run(model, ["train", "evaluate"], data, *launcher, weights="result/model.pt", output_dir="scored")
    assert "CONNECTS" not in output
    assert 0 <= json.loads(Path("scored/metrics.json").read_text())["auc"] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_two_processes_train_one_model(model, data):
    launcher = ("torchrun", "--nproc_per_node", 2, "--master_addr", "127.0.0.1", "--master_port", free_port())
    settings = TINY | {"fusion_steps": 1}
    bundle_run(model, ["train", "multi_gpu_train"], data, *launcher, "-m", "monai.bundle", **settings, output_dir="two")
    (logged,) = runs()[1]
    assert logged.data.params["processes"] == "2"
    session(data, model, **settings).run()
    alone, together = (torch.load(f"{folder}/model.pt") for folder in ("result", "two"))
    assert alone.keys() == together.keys() and not all(alone[name].equal(together[name]) for name in alone)


@pytest.mark.slow
def test_a_tracking_server_that_goes_away_costs_neither_the_training_nor_its_run(data, tmp_path, monkeypatch):
    with mlflow_server(tmp_path) as (url, process):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        training = session(data)
        training.trainer.add_event_handler(
            Events.ITERATION_COMPLETED(once=5), lambda: run("kill", "-9", "--", -process.pid)
        )
        training.run()
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    client, (logged,) = runs()
    assert logged.info.status == "FINISHED" and len(client.get_metric_history(logged.info.run_id, "loss")) == 3
    assert Path("result/model.pt").exists()


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    raw_data.luna16(folder / "luna16", 5)
    raw_data.luna16(folder / "tianchi", 2, seed=9, with_candidates=False)
    raw_data.lidc(folder / "lidc", 5)
    raw_data.own(folder / "own", 5)
    raw_data.crops(folder / "crops", 4)
    raw_data.crops(folder / "tumours", 2)
    shutil.make_archive(folder / "lidc_xml", "xztar", folder / "own", "labels.csv")
    shutil.make_archive(folder / "luna16/mhd_headers", "zip", folder / "own", "labels.csv")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_trains(recipe, raw, cli):
    assert cli("init", ".").status == 0
    folders = {"lidc": "lidc", "mfmpf": "lidc", "own": "own", "shipped": "", "shipped_lesion_seg": "", "msh_cnn_lt": ""}
    folders["finetune"] = "own"
    data = "configs/phantoms.yaml" if recipe == "demo" else str(raw / folders.get(recipe, "luna16"))
    set_params(Path(), recipe=recipe, data=data)
    for stage in (["configure"], ["prepare", data, "--workers", 1], ["split"]):
        outcome = cli("stage", *stage)
        assert outcome.status == 0, outcome.err
    for model in ["msh_cnn"] if recipe.startswith("msh_cnn") else ["mfmpf"] if recipe == "mfmpf" else MODELS:
        settings = json.loads(Path(f"outputs/settings/{model}/train.json").read_text())["settings"]["overrides"]
        session({}, model, **settings | {"epochs": 1, "steps_per_epoch": 2, "batch_size": 4, "fusion_steps": 1}).run()
        assert np.isfinite(pd.read_csv("result/history.csv").loss).all()
        logged = json.loads(Path("result/lineage.json").read_text())["parameters"]
        assert all(logged[key.replace("::", ".")] == value for key, value in settings.items() if "::" in key)
        shutil.rmtree("result")
