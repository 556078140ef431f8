# Train MFMPF on a prepared store:
#   python -m monai.bundle run --config_file bundles/mfmpf/configs/train.yaml --bundle_root bundles/mfmpf
# The values here are those of the shipped weights. Recipes in configs/ override them.

bundle_root: .
dataset_dir: outputs/store
split_file: outputs/split.json
fold: "0"
output_dir: outputs/manual/mfmpf
initial_weights: null  # a model.pt to fine-tune
keep_batch_norm: true  # with initial_weights, keep their statistics
refit_fusion: false  # with initial_weights; fitting the fusion levels again on a few patients harms them
seed: 0

epochs: 28
steps_per_epoch: 50
batch_size: 32
optimizer: muon  # or adam, adamw
learning_rate: 0.005
weight_decay: 0.05
cosine_schedule: true
nodule_share: 0.4  # of each batch
hard_negatives: 0.6  # the share of negatives drawn by their latest score
augment: true
slices_per_step: 1  # of each perspective
fusion_steps: 24  # batches in each of four rounds
mixed_precision: true
resident_share: 0.6  # of a GPU's free memory; a store that needs more is sent a batch at a time
cuda_graph: true  # replay each step on a GPU; it needs a fused optimizer, and a loss that never waits for the GPU
compile_on_gpu: false  # faster steps, after a minute or two of compiling
val_interval: 2
val_negatives: 5000

network_def:
  _target_: lungfusion.networks.MFMPF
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
  _target_: lungfusion.scans.OrthogonalSlices
  depths: [-4.0, -2.0, -0.7, 0.7, 2.0, 4.0]
  field: 30.0
  window_hu: [-1000, 400]

device: {_target_: lungfusion.networks.pick_device}
network:
  _target_: lungfusion.networks.with_weights
  network: "@network_def"
  path: "@initial_weights"
  device: "@device"
trained_module: "$@network.slice_level"
fits_fusion: "$@refit_fusion or not @initial_weights"
store: {_target_: lungfusion.datasets.open_store, folder: "@dataset_dir"}
resident: {_target_: lungfusion.datasets.keep_on_device, store: "@store", device: "@device", memory_share: "@resident_share"}

train:  # the slice networks
  patients:
    _target_: lungfusion.datasets.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: "$'slices' if @fits_fusion else 'train'"
  loading:  # on the host
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandInsertNoduled, store: "@train::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandLimitFieldd, store: "@train::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandMoveGridd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandThickSlicesd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.CropBlocksd, views: "@views", resident: "@resident"}
  preprocessing:  # on the device, a batch at a time; stock intensity transforms on "image" fit in here
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandHazed, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandScannerd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandSampleSlicesd, views: "@views", slices: "@slices_per_step"}
      - {_target_: lungfusion.transforms.Windowd, views: "@views"}
  dataset:
    _target_: lungfusion.training.DrawnBatches
    store: "@train::patients"
    views: "@views"
    transform: "$@train::loading"  # as an expression, since MONAI expects a plain reference to be preprocessing
    steps: "@steps_per_epoch"
    batch_size: "@batch_size"
    nodule_share: "@nodule_share"
    hard_negatives: "@hard_negatives"
    seed: "@seed"
  dataloader: {_target_: lungfusion.training.batch_loader, dataset: "@train::dataset", device: "@device"}
  inferer: {_target_: lungfusion.training.MixedPrecision, enabled: "@mixed_precision"}
  handlers:
    - {_target_: lungfusion.training.HardNegativeMining, batches: "@train::dataset"}
    - {_target_: lungfusion.training.CosineSchedule, peak: "@learning_rate", _disabled_: "$not @cosine_schedule"}
  trainer:
    _target_: SupervisedTrainer
    device: "@device"
    max_epochs: "@epochs"
    train_data_loader: "@train::dataloader"
    prepare_batch: {_target_: lungfusion.training.OnDevice, preprocessing: "@train::preprocessing", resident: "@resident"}
    network: "@trained_module"
    inferer: "@train::inferer"
    loss_function: {_target_: lungfusion.training.SummedCrossEntropy, modules: "$@network.perspective_level.groups"}
    optimizer:
      _target_: lungfusion.training.build_optimizer
      kind: "@optimizer"
      network: "@trained_module"
      learning_rate: "@learning_rate"
      weight_decay: "@weight_decay"
    optim_set_to_none: true
    train_handlers: "@train::handlers"
    decollate: false
    compile: "$@compile_on_gpu and @device.type == 'cuda'"
    iteration_update: {_target_: lungfusion.training.ReplayedStep, _disabled_: "$not @cuda_graph or @device.type != 'cuda'"}

fusion:  # the perspective, volume and feature levels, on other patients
  patients:
    _target_: lungfusion.datasets.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: fusion
  loading:  # on the host
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandInsertNoduled, store: "@fusion::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandLimitFieldd, store: "@fusion::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandMoveGridd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandThickSlicesd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.CropBlocksd, views: "@views", resident: "@resident"}
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandHazed, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandScannerd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.SampleViewsd, views: "@views"}
      - {_target_: lungfusion.transforms.Windowd, views: "@views"}
  dataset:
    _target_: lungfusion.training.DrawnBatches
    _disabled_: "$not @fits_fusion"
    store: "@fusion::patients"
    views: "@views"
    transform: "@fusion::loading"
    steps: "@fusion_steps"
    batch_size: "@batch_size"
    nodule_share: "@nodule_share"
    hard_negatives: "@hard_negatives"
    seed: "@seed"
  levels:
    _target_: lungfusion.training.FitFusionLevels
    _disabled_: "$not @fits_fusion"
    batches: "@fusion::dataset"
    prepare_batch: {_target_: lungfusion.training.OnDevice, preprocessing: "@fusion::preprocessing", resident: "@resident"}
    inferer: "@train::inferer"

validate:
  patients:
    _target_: lungfusion.datasets.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: validation
  inferer: "@train::inferer"
  evaluator:
    _target_: lungfusion.training.build_validator
    patients: "@validate::patients"
    views: "@views"
    network: "@trained_module"
    inferer: "@validate::inferer"
    batch_size: "@batch_size"
    max_negatives: "@val_negatives"
    resident: "@resident"

session:
  _target_: lungfusion.training.TrainingSession
  name: mfmpf
  network: "@network"
  trainer: "@train::trainer"
  evaluator: "@validate::evaluator"
  val_interval: "@val_interval"
  patients: ["@train::patients", "@fusion::patients", "@validate::patients"]
  split_file: "@split_file"
  fold: "@fold"
  output_dir: "@output_dir"
  initial_weights: "@initial_weights"
  keep_batch_norm: "@keep_batch_norm"
  fit_fusion: "@fusion::levels"

initialize:
  - "$torch.manual_seed(@seed)"
  - "$setattr(torch.backends.cudnn, 'benchmark', True)"
run: ["$@session.run()"]
