import json
import shutil
from pathlib import Path

import pytest
from processes import REPOSITORY


@pytest.fixture
def configure(cli):
    for folder in ("configs", "bundles"):
        shutil.copytree(REPOSITORY / folder, folder, ignore=shutil.ignore_patterns("models"))

    def run(text="", recipe="demo", data="configs/phantoms.yaml"):
        Path("params.yaml").write_text(f"recipe: {recipe}\ndata: {data}\n{text}")
        return cli("stage", "configure")

    return run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("msh_cnn: {epoch: 3}", "did you mean 'epochs'"),
        ("msh_cnn: {network_def: {widht: 3}}", "did you mean 'width'"),
        ("msh_cnn: {epoch: null}", "did you mean 'epochs'"),
        ("mshcnn: {epochs: 3}", "did you mean 'msh_cnn'"),
        ("split: {fold: 3}", "did you mean 'folds'"),
        ("split: {folds: 0}", "split.folds"),
        ("sources: [{kind: phantoms, candidate: finder}]", "did you mean 'candidates'"),
        ("mfmpf: {epochs: many}", "expected a value like"),
        ("mfmpf: {epochs: 0}", "above 0"),
        ("mfmpf: {network_def: {features: [{filter: gabbor}]}}", "did you mean 'gabor'"),
        ("mfmpf: {network_def: {features: [{filter: log, sigmma: 2}]}}", "did you mean 'sigma'"),
        ("mfmpf: {output_dir: bundles/mfmpf/models}", "set by the pipeline"),
        ("mfmpf: {looks: {mirror_cut: 1}}", "is now mfmpf.scoring.flip_threshold"),
        ("msh_cnn: {network_def: {glance: false}}", "is now msh_cnn.network_def.prefilter"),
        ("msh_cnn: {scoring: {prefiltre: false}}", "did you mean 'prefilter'"),
        ("msh_cnn: {initial_weights: gone.pt}", "gone.pt is not a file"),
        ("msh_cnn: {initial_weights: 'models:/msh_cnn/latest'}", "a commit must fix its parent"),
        ("msh_cnn: {epochs: 1}\nmsh_cnn: {epochs: 2}", "duplicate key"),
    ],
)
def test_a_mistake_fails_at_once_with_the_nearest_key(configure, text, message):
    assert message in configure(text).error()


def test_numbers_and_booleans_keep_their_meaning(configure):
    assert configure("msh_cnn: {learning_rate: 1e-3, augment: 'false', epochs: null, views: {pitch: 1}}").status == 0
    settings = json.loads(Path("outputs/settings/msh_cnn/train.json").read_text())["settings"]["overrides"]
    assert (settings["learning_rate"], settings["views::pitch"], settings["epochs"]) == (0.001, 1.0, 6)
    assert settings["augment"] is False


def test_the_recipe_and_the_data_must_fit(configure):
    Path("real").mkdir()
    assert "did you mean 'luna16'" in configure(recipe="luna").error()
    assert "not a folder" in configure(recipe="luna16", data="nowhere").error()
    assert "toy on phantoms" in configure(data="real").error()
    Path("real/site/2020").mkdir(parents=True)
    Path("real/site/2020/subset0").symlink_to(Path("configs").resolve())
    assert "linked folder" in configure(recipe="luna16", data="real").error()
