# Find nodules and masses in a folder, an archive or a volume file:
#   python -m monai.bundle run --config_file configs/inference.yaml --bundle_root . --dataset_dir SCAN --output_dir out
# The detector's settings are those that it was evaluated with, in models/manifest.json.

bundle_root: .
dataset_dir: scans
output_dir: out
candidates_file: null  # score these points instead of the finder's

device: {_target_: lungfusion.networks.pick_device}
network_def: {_target_: lungfusion.detection.packaged_network, package: "@bundle_root"}
network:
  _target_: lungfusion.networks.with_weights
  network: "@network_def"
  path: "$@bundle_root + '/models/model.pt'"
  device: "@device"

preprocessing:
  _target_: Compose
  transforms:
    - {_target_: lungfusion.transforms.LoadScand}
inferer: {_target_: lungfusion.transforms.Detect, package: "@bundle_root", network: "@network"}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: lungfusion.transforms.SaveResultsd, batch: "@batch"}

batch:
  _target_: lungfusion.transforms.ScanBatch
  path: "@dataset_dir"
  output_dir: "@output_dir"
  inferer: "@inferer"
  candidates_file: "@candidates_file"
dataset: {_target_: Dataset, data: "$@batch.items", transform: "@preprocessing"}
dataloader: {_target_: torch.utils.data.DataLoader, dataset: "@dataset", batch_size: null}
evaluator:
  _target_: SupervisedEvaluator
  device: "@device"
  val_data_loader: "@dataloader"
  prepare_batch: {_target_: lungfusion.transforms.ScansAndJob}
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  decollate: false

run: ["$@evaluator.run() if @batch.items else None", "$@batch.conclude()"]
