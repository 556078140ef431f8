# Train lesion_seg on a prepared store that has outlines:
#   python -m monai.bundle run --config_file bundles/lesion_seg/configs/train.yaml --bundle_root bundles/lesion_seg
# The values here are those of the shipped weights. Recipes in configs/ override them.

bundle_root: .
dataset_dir: outputs/store
split_file: outputs/split.json
fold: "0"
output_dir: outputs/manual/lesion_seg
initial_weights: null  # a model.pt to fine-tune
keep_batch_norm: true  # with initial_weights, keep their statistics
seed: 0

epochs: 12
steps_per_epoch: 500
batch_size: 16
chest_share: 0.375  # of each batch; the rest are cubes
chest_voxels: 48  # a multiple of 8
mass_mm: [22, 135]  # before the lung's wall clips them
optimizer: muon  # or adam, adamw
learning_rate: 0.005
weight_decay: 0.05
mixed_precision: true
val_interval: 2
val_steps: 30
loader_workers: null  # by default, only beside a GPU; the weights do not depend on it

network_def:
  _target_: lungfusion.networks.LesionSeg
  search_widths: [16, 64, 128]
  outline_widths: [32, 64, 96]

device: {_target_: lungfusion.networks.pick_device}
network:
  _target_: lungfusion.networks.with_weights
  network: "@network_def"
  path: "@initial_weights"
  device: "@device"
trained_module: {_target_: lungfusion.networks.BothNetworks, network: "@network"}
store: {_target_: lungfusion.datasets.open_store, folder: "@dataset_dir"}

# A patch is chosen, then cut, then finished. Training and validation differ only in whose lesions are chosen.
in_chest: {mass: 0.7}
in_cube: {real: 0.32, nodule: 0.26, mass: 0.26, neighbours: 0.2}
cut_chest: {_target_: lungfusion.transforms.RandCutChest, voxels: "@chest_voxels"}
cut_cube: {_target_: lungfusion.transforms.RandCutCube}
finish:
  _target_: Compose
  transforms:
    - {_target_: lungfusion.transforms.RandTissues}
    - {_target_: lungfusion.transforms.RandOrgans}
    - {_target_: lungfusion.transforms.RandOpacities}
    - {_target_: lungfusion.transforms.ImplantLesions}
    - {_target_: lungfusion.transforms.RandAcquisition}

train:
  patients:
    _target_: lungfusion.datasets.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: train
  chest:
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandChooseLesion, store: "@train::patients", shares: "@in_chest", mass_mm: "@mass_mm"}
      - "@cut_chest"
      - "@finish"
  cube:
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandChooseLesion, store: "@train::patients", shares: "@in_cube", mass_mm: "@mass_mm"}
      - "@cut_cube"
      - "@finish"
  dataset:
    _target_: lungfusion.training.DrawnPatches
    store: "@train::patients"
    chest: "@train::chest"
    cube: "@train::cube"
    steps: "@steps_per_epoch"
    batch_size: "@batch_size"
    chest_share: "@chest_share"
    seed: "@seed"
  dataloader: {_target_: lungfusion.training.batch_loader, dataset: "@train::dataset", device: "@device", workers: "@loader_workers"}
  inferer: {_target_: lungfusion.training.MixedPrecision, enabled: "@mixed_precision"}
  handlers:
    - {_target_: lungfusion.training.NewHosts, patches: "@train::dataset"}
    - {_target_: lungfusion.training.CosineSchedule, peak: "@learning_rate"}
  trainer:
    _target_: SupervisedTrainer
    device: "@device"
    max_epochs: "@epochs"
    train_data_loader: "@train::dataloader"
    prepare_batch: {_target_: lungfusion.training.PatchesOnDevice}
    network: "@trained_module"
    inferer: "@train::inferer"
    loss_function: {_target_: lungfusion.training.OutlineLoss}
    optimizer:
      _target_: lungfusion.training.build_optimizer
      kind: "@optimizer"
      network: "@trained_module"
      learning_rate: "@learning_rate"
      weight_decay: "@weight_decay"
    optim_set_to_none: true
    train_handlers: "@train::handlers"
    decollate: false

validate:
  patients:
    _target_: lungfusion.datasets.select_part
    store: "@store"
    split_file: "@split_file"
    fold: "@fold"
    part: validation
  chest:
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandChooseLesion, store: "@validate::patients", shares: "@in_chest", mass_mm: "@mass_mm"}
      - "@cut_chest"
      - "@finish"
  cube:
    _target_: Compose
    transforms:
      - {_target_: lungfusion.transforms.RandChooseLesion, store: "@validate::patients", shares: "@in_cube", mass_mm: "@mass_mm"}
      - "@cut_cube"
      - "@finish"
  dataset:
    _target_: lungfusion.training.DrawnPatches
    store: "@validate::patients"
    chest: "@validate::chest"
    cube: "@validate::cube"
    steps: "@val_steps"
    batch_size: "@batch_size"
    chest_share: "@chest_share"
    seed: "@seed"
  evaluator:
    _target_: lungfusion.training.build_outline_validator
    patches: "@validate::dataset"
    network: "@trained_module"
    inferer: "@train::inferer"

session:
  _target_: lungfusion.training.TrainingSession
  name: lesion_seg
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
