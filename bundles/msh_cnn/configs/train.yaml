# Train MSH-CNN on a prepared store:
#   python -m monai.bundle run --config_file bundles/msh_cnn/configs/train.yaml --bundle_root bundles/msh_cnn
# The values here are those of the shipped weights. Recipes in configs/ override them.

bundle_root: .
dataset_dir: outputs/store
split_file: outputs/split.json
fold: "0"
output_dir: outputs/manual/msh_cnn
initial_weights: null  # a model.pt to fine-tune
keep_batch_norm: true  # with initial_weights, keep their statistics
seed: 0

epochs: 30
steps_per_epoch: 50
batch_size: 32
optimizer: muon  # or adam, adamw
learning_rate: 0.005
weight_decay: 0.05
cosine_schedule: true
nodule_share: 0.4  # of each batch
hard_negatives: 0.6  # the share of negatives drawn by their latest score
augment: true
paper_augmentation: false
mixed_precision: true
resident_share: 0.6  # of a GPU's free memory; a store that needs more is sent a batch at a time
cuda_graph: true  # replay each step on a GPU; it needs a fused optimizer, and a loss that never waits for the GPU
compile_on_gpu: false  # faster steps, after a minute or two of compiling
val_interval: 2
val_negatives: 5000

network_def:
  _target_: lungfusion.networks.MSHCNN
  width: 8
  branch_widths: [16, 48, 64]
  hidden: 64
  dropout: 0.1
  gradual: true
  interchange: false
  learned_fusion: true
  branches: [pooling, inception]
  prefilter: true
views:
  _target_: lungfusion.scans.NestedCubes
  fields: [40, 30, 20]
  pitch: 0.7
  native_voxels: false
  nearest: false
  window_hu: [-1000, 400]

device: {_target_: lungfusion.networks.pick_device}
network:
  _target_: lungfusion.networks.with_weights
  network: "@network_def"
  path: "@initial_weights"
  device: "@device"
trained_module: {_target_: lungfusion.networks.WithPrefilter, network: "@network"}
store: {_target_: lungfusion.datasets.open_store, folder: "@dataset_dir"}
resident: {_target_: lungfusion.datasets.keep_on_device, store: "@store", device: "@device", memory_share: "@resident_share"}

train:
  patients:
    _target_: lungfusion.datasets.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: train
  loading:  # on the host
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandInsertNoduled, store: "@train::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandLimitFieldd, store: "@train::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandMoveGridd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandThickSlicesd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandPaperMoved, _disabled_: "$not @paper_augmentation"}
      - {_target_: lungfusion.transforms.CropBlocksd, views: "@views", resident: "@resident"}
  preprocessing:  # on the device, a batch at a time; stock intensity transforms on "image" fit in here
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandHazed, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.RandScannerd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.SampleViewsd, views: "@views"}
      - {_target_: lungfusion.transforms.Windowd, views: "@views"}
      - {_target_: lungfusion.transforms.RandPaperNoised, _disabled_: "$not @paper_augmentation"}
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
    loss_function: {_target_: lungfusion.training.SummedCrossEntropy}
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
    network: "@network"
    inferer: "@validate::inferer"
    batch_size: "@batch_size"
    max_negatives: "@val_negatives"
    resident: "@resident"

session:
  _target_: lungfusion.training.TrainingSession
  name: msh_cnn
  network: "@network"
  trainer: "@train::trainer"
  evaluator: "@validate::evaluator"
  val_interval: "@val_interval"
  patients: ["@train::patients", "@validate::patients"]
  split_file: "@split_file"
  fold: "@fold"
  output_dir: "@output_dir"
  initial_weights: "@initial_weights"
  keep_batch_norm: "@keep_batch_norm"

initialize:
  - "$torch.manual_seed(@seed)"
  - "$setattr(torch.backends.cudnn, 'benchmark', True)"
run: ["$@session.run()"]
