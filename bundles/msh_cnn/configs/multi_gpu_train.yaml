# An overlay on train.yaml for several GPUs or nodes. Each process draws its own batch_size samples a step.
#   torchrun --nproc_per_node 4 -m monai.bundle run --bundle_root bundles/msh_cnn \
#     --config_file "['bundles/msh_cnn/configs/train.yaml','bundles/msh_cnn/configs/multi_gpu_train.yaml']"

trained_module:
  _target_: lungfusion.training.engine_parts.distribute
  network: {_target_: lungfusion.networks.msh_cnn.WithGlance, network: "@network"}
  device: "@device"
finalize: ["$torch.distributed.destroy_process_group()"]
