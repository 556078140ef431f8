"""Which device to use, and at what precision."""

import os
import re

import torch

from lungfusion.errors import InputError


def usable_gpus(name: str = "auto") -> list[torch.device]:
    """Those that `name` allows: "auto", "cpu", "cuda" or one such as "cuda:1". No context is opened on them."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", name):
        raise InputError(f"device: {name!r} is not known; give auto, cpu, cuda, or one GPU such as cuda:1")
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    named = [index for index in range(count) if name in ("auto", "cuda", f"cuda:{index}")]
    gpus = [torch.device("cuda", index) for index in named if _has_kernels(index)]
    if name.startswith("cuda") and not gpus:
        cause = "this build of PyTorch has no kernels for it" if named else f"PyTorch sees {count} GPUs"
        raise InputError(f"device: {name} cannot be used, since {cause}; install a build that suits it, or give cpu")
    return gpus


def _has_kernels(index: int) -> bool:
    """Compiled kernels serve their own generation, and PTX every later one. ROCm names its targets otherwise."""
    major, minor = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    older = [(kind, int(number)) for kind, number in targets if int(number) <= 10 * major + minor]
    return not targets or any(kind == "compute" or number // 10 == major for kind, number in older)


def pick_device(name: str = "auto") -> torch.device:
    """The CPU if `name` allows no GPU. Among several, each of torchrun's or our own workers takes its own."""
    if not (gpus := usable_gpus(name)):
        return torch.device("cpu")
    device = gpus[int(os.environ.get("LOCAL_RANK", 0)) % len(gpus)]
    torch.cuda.set_device(device)
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only real support counts."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"


def describe_devices(name: str) -> str:
    return ", ".join(f"{gpu} ({device_name(gpu)})" for gpu in usable_gpus(name)) or "the CPU"
