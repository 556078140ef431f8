# Find nodules in a DICOM folder, a zip, a volume file or a folder of those files:
#   python -m monai.bundle run --config_file configs/inference.yaml --bundle_root . --dataset_dir SCAN --output_dir out

bundle_root: .
dataset_dir: scans
output_dir: out
candidates_file: null  # score these points instead of the finder's

network_def:
  _target_: lungfusion.networks.mfmpf.MFMPF
  features:
    - {filter: raw}
    - {filter: bilateral, radius: 2, sigma_space: 1.5, sigma_range: 0.1}
    - {filter: trilateral, radius: 1, sigma_space: 1.5, sigma_range: 0.2, sigma_laplacian: 0.05}
    - {filter: log, sigma: 3.5}
    - {filter: gabor, sigma: 1.5, frequency: 0.1, angle: 45.0}
  slices: "$len(@views::depths)"
  widths: [8, 16, 32, 64]
  hidden: 32
  fusion_hidden: 8
  batch_norm: true
views:
  _target_: lungfusion.scans.views.OrthogonalSlices
  depths: [-4.0, -2.0, -0.7, 0.7, 2.0, 4.0]
  field: 30.0
  window_hu: [-1000, 400]
looks:  # when scoring, a glance dismisses candidates below its cut, and those above mirror_cut are averaged over mirrors
  _target_: lungfusion.detection.scoring.Looks
  glance: true
  glance_cut: -2.0
  mirrors: true
  mirror_cut: 0.5

device: {_target_: lungfusion.networks.devices.pick_device}
network:
  _target_: lungfusion.networks.weights.with_weights
  network: "@network_def"
  path: "$@bundle_root + '/models/model.pt'"
  device: "@device"

preprocessing:
  _target_: Compose
  transforms:
    - {_target_: lungfusion.transforms.scans.LoadScand}
    - {_target_: lungfusion.transforms.scans.FindCandidatesd, candidates_file: "@candidates_file"}
    - {_target_: lungfusion.transforms.scans.ReadViewsd, views: "@views", device: "@device"}
    - {_target_: lungfusion.transforms.sampling.Windowd, views: "@views"}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: lungfusion.transforms.scans.Findingsd, bundle_root: "@bundle_root"}
    - {_target_: lungfusion.transforms.scans.SaveTablesd, output_dir: "@output_dir"}

dataset:
  _target_: Dataset
  data: {_target_: lungfusion.transforms.scans.list_scans, path: "@dataset_dir", candidates_file: "@candidates_file"}
  transform: "@preprocessing"
dataloader: {_target_: torch.utils.data.DataLoader, dataset: "@dataset", batch_size: null}  # an item is a scan's candidates
inferer: {_target_: lungfusion.transforms.scans.InBatches, looks: "@looks"}
evaluator:
  _target_: SupervisedEvaluator
  device: "@device"
  val_data_loader: "@dataloader"
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  decollate: false

run: ["$@evaluator.run()"]
