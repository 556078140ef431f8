# Train MSH-CNN on a prepared store:
#   python -m monai.bundle run --config_file bundles/msh_cnn/configs/train.yaml --bundle_root bundles/msh_cnn
# The values here are those of the shipped weights. Recipes in configs/ override them.

bundle_root: .
dataset_dir: outputs/store
split_file: outputs/split.json
fold: "0"
output_dir: outputs/manual/msh_cnn
initial_weights: null  # a model.pt to fine-tune
seed: 0

epochs: 50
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
compile_on_gpu: false
val_interval: 2
val_negatives: 5000

network_def:
  _target_: lungfusion.networks.msh_cnn.MSHCNN
  width: 16
  branch_widths: [16, 48, 64]
  hidden: 64
  dropout: 0.1
  gradual: true
  interchange: false
  learned_fusion: true
  branches: [pooling, inception]
  glance: true
views:
  _target_: lungfusion.scans.views.NestedCubes
  fields: [40, 30, 20]
  pitch: 0.7
  native_voxels: false
  nearest: false
  window_hu: [-1000, 400]
looks:  # when scoring, a glance dismisses candidates below its cut, and those above mirror_cut are averaged over mirrors
  _target_: lungfusion.detection.scoring.Looks
  glance: "@network_def::glance"
  glance_cut: -5.0
  mirrors: true
  mirror_cut: -1.0

device: {_target_: lungfusion.networks.devices.pick_device}
network:
  _target_: lungfusion.networks.weights.with_weights
  network: "@network_def"
  path: "@initial_weights"
  device: "@device"
trained_module: {_target_: lungfusion.networks.msh_cnn.WithGlance, network: "@network"}
store: {_target_: lungfusion.datasets.store.open_store, folder: "@dataset_dir"}

train:
  patients:
    _target_: lungfusion.datasets.splits.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: train
  loading:  # on the host
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.insertion.RandInsertNoduled, store: "@train::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.augmentation.RandLimitFieldd, store: "@train::patients", _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.augmentation.RandMoveGridd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.augmentation.RandPaperMoved, _disabled_: "$not @paper_augmentation"}
      - {_target_: lungfusion.transforms.sampling.CutBlocksd, views: "@views"}
  preprocessing:  # on the device, a batch at a time; stock intensity transforms on "image" fit in here
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.augmentation.RandScannerd, _disabled_: "$not @augment"}
      - {_target_: lungfusion.transforms.sampling.SampleViewsd, views: "@views"}
      - {_target_: lungfusion.transforms.sampling.Windowd, views: "@views"}
      - {_target_: lungfusion.transforms.augmentation.RandPaperNoised, _disabled_: "$not @paper_augmentation"}
  dataset:
    _target_: lungfusion.training.batches.DrawnBatches
    store: "@train::patients"
    views: "@views"
    transform: "$@train::loading"  # as an expression, since MONAI expects a plain reference to be preprocessing
    steps: "@steps_per_epoch"
    batch_size: "@batch_size"
    nodule_share: "@nodule_share"
    hard_negatives: "@hard_negatives"
    seed: "@seed"
  dataloader: {_target_: lungfusion.training.batches.batch_loader, dataset: "@train::dataset", device: "@device"}
  inferer: {_target_: lungfusion.training.engine_parts.MixedPrecision, enabled: "@mixed_precision"}
  handlers:
    - {_target_: lungfusion.training.engine_parts.HardNegativeMining, batches: "@train::dataset"}
    - {_target_: lungfusion.training.engine_parts.CosineSchedule, peak: "@learning_rate", _disabled_: "$not @cosine_schedule"}
  trainer:
    _target_: SupervisedTrainer
    device: "@device"
    max_epochs: "@epochs"
    train_data_loader: "@train::dataloader"
    prepare_batch: {_target_: lungfusion.training.engine_parts.OnDevice, preprocessing: "@train::preprocessing"}
    network: "@trained_module"
    inferer: "@train::inferer"
    loss_function: {_target_: lungfusion.training.engine_parts.ApartLoss}
    optimizer:
      _target_: lungfusion.training.optimizers.build_optimizer
      kind: "@optimizer"
      network: "@trained_module"
      learning_rate: "@learning_rate"
      weight_decay: "@weight_decay"
    optim_set_to_none: true
    train_handlers: "@train::handlers"
    decollate: false
    compile: "$@compile_on_gpu and @device.type == 'cuda'"
    compile_kwargs: {mode: reduce-overhead}

validate:
  patients:
    _target_: lungfusion.datasets.splits.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: validation
  loading:
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.sampling.CutBlocksd, views: "@views"}
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.sampling.SampleViewsd, views: "@views"}
      - {_target_: lungfusion.transforms.sampling.Windowd, views: "@views"}
  dataset:
    _target_: lungfusion.training.batches.ScoredBatches
    store: "@validate::patients"
    views: "@views"
    transform: "$@validate::loading"
    batch_size: "@batch_size"
    max_negatives: "@val_negatives"
  dataloader: {_target_: lungfusion.training.batches.batch_loader, dataset: "@validate::dataset", device: "@device"}
  inferer: "@train::inferer"
  key_metric:
    val_average_precision: {_target_: lungfusion.training.engine_parts.ranking_metric, name: average_precision}
  evaluator:
    _target_: SupervisedEvaluator
    device: "@device"
    val_data_loader: "@validate::dataloader"
    prepare_batch: {_target_: lungfusion.training.engine_parts.OnDevice, preprocessing: "@validate::preprocessing"}
    network: "@network"
    inferer: "@validate::inferer"
    key_val_metric: "@validate::key_metric"
    additional_metrics:
      val_auc: {_target_: lungfusion.training.engine_parts.ranking_metric, name: auc}
    decollate: false

session:
  _target_: lungfusion.training.session.TrainingSession
  name: msh_cnn
  network: "@network"
  trainer: "@train::trainer"
  evaluator: "@validate::evaluator"
  handlers: "@train::handlers"
  val_interval: "@val_interval"
  patients: ["@train::patients", "@validate::patients"]
  split_file: "@split_file"
  fold: "@fold"
  output_dir: "@output_dir"
  initial_weights: "@initial_weights"

initialize:
  - "$torch.manual_seed(@seed)"
  - "$setattr(torch.backends.cudnn, 'benchmark', True)"
run: ["$@session.run()"]
