# An overlay on train.yaml for several GPUs or nodes. Each process draws its own batch_size samples a step.
#   torchrun --nproc_per_node 4 -m monai.bundle run --bundle_root . \
#     --config_file "['configs/train.yaml','configs/multi_gpu_train.yaml']"

train::trainer::network: {_target_: lungfusion.training.distribute, network: "@trained_module", device: "@device"}
train::trainer::iteration_update: null  # a CUDA graph would leave out the averaging of gradients
finalize: ["$torch.distributed.destroy_process_group()"]
