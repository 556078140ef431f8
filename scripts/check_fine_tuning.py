"""Fine-tune shipped weights on twenty real patients, and score them beside their parent on all the other patients.

    python scripts/check_fine_tuning.py STORE MODEL STEPS... [--unguarded]

STORE comes from the `shipped` recipe. The parent was trained on its patients, so this shows what fine-tuning loses, and
not how good either model is. There are no validation patients, so the last step's weights are scored: this tests the
training alone, without the pipeline's choice between the two.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from lungfusion.datasets.splits import SPLIT_FORMAT
from lungfusion.datasets.store import Store, open_store
from lungfusion.detection.detector import Detector
from lungfusion.detection.manifest import read_manifest
from lungfusion.detection.operating_point import OperatingPoint
from lungfusion.evaluation.scored import Scored, score_patients
from lungfusion.files import read_yaml, write_json
from lungfusion.locations import MODELS, shipped_root
from lungfusion.networks.weights import build_network, with_weights
from lungfusion.pipeline.comparison import compare
from lungfusion.training.bundles import build

PATIENTS = 20
POINT = OperatingPoint(threshold=0.5)


def parts(store: Store) -> tuple[list[str], Store]:
    """Every other whole scan and enough patients with crops; and all the rest. Donors stay out, as a site has none."""
    scans, crops = (sorted(set(store.volumes.patient_id[store.volumes.kind == kind])) for kind in ("scan", "crop"))
    crops = [patient for patient in crops if patient not in scans]
    site = [*scans[::2], *crops[::12]][:PATIENTS]
    return site, store.select({*scans, *crops} - {*site})


def score(bundle: Path, weights: Path, patients: Store) -> Scored:
    manifest = replace(read_manifest(bundle), operating_point=POINT)
    detector = Detector.assemble(manifest, bundle, with_weights(build_network(manifest.network), weights))
    return score_patients(detector, patients).calibrated(POINT)


def main(folder: Path, model: str, steps: list[int], unguarded: bool) -> None:
    store, bundle = open_store(folder), shipped_root() / "bundles" / model
    weights, (site, others) = bundle / "models/model.pt", parts(store)
    parent = score(bundle, weights, others)
    settings = read_yaml(shipped_root() / "configs/recipes/finetune.yaml")[model] | {"initial_weights": str(weights)}
    settings |= {"train::loading::transforms::0::_disabled_": True}  # which would insert these patients' donors
    if unguarded:
        settings |= {"keep_batch_norm": False, "refit_fusion": True}
    for count in steps:
        with TemporaryDirectory() as work:
            fold = {"train": site, "fusion": site[:1] + site[-3:], "validation": [], "test": []}
            split = {"format_version": SPLIT_FORMAT, "store": store.digest, "folds": {"0": fold}}
            write_json(Path(work, "split.json"), split)
            places = {"dataset_dir": str(store.folder), "split_file": f"{work}/split.json", "output_dir": work}
            budget = {"epochs": max(count // 50, 1), "steps_per_epoch": min(count, 50)}
            build(bundle, ["train"], settings | places | budget, "session")[0].run()
            figures = compare(score(bundle, Path(work, "model.pt"), others), parent)
        print(model, count, "steps:", {name: round(value, 3) for name, value in figures.items()}, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="store", type=Path)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("steps", type=int, nargs="+")
    parser.add_argument("--unguarded", action="store_true", help="Update batch norm, and fit the fusion levels again.")
    main(**vars(parser.parse_args()))
