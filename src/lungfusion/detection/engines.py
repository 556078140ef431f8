"""Run a packaged network: its exported graphs on a CPU, or its weights on a GPU."""

import sys
import threading
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lungfusion.detection.scoring import Decide
from lungfusion.networks.classifier import Classifier
from lungfusion.networks.replay import Replayed

CUDA_BATCH = 128
PREFILTER_BATCH = 8  # alone, a candidate would take less time than its request


@dataclass(frozen=True)
class Engines:
    network: Decide
    prefilter: Decide
    device: torch.device


def torch_engines(network: Classifier) -> Engines:
    device = next(network.eval().parameters()).device
    if device.type == "cuda":
        return Engines(CudaEngine(network.decisions, device), CudaEngine(network.prefilter, device), device)
    return Engines(network.decisions, network.prefilter, device)


class CudaEngine:
    """Batches of one size, so that their kernels are chosen and recorded once."""

    def __init__(self, decide: Decide, device: torch.device) -> None:
        self._replayed = Replayed(lambda views: [decide(views)], device)
        self._lock = threading.Lock()

    @torch.inference_mode(False)  # what a graph keeps must also serve callers outside that mode
    @torch.no_grad()
    def __call__(self, views: Tensor) -> Tensor:
        with self._lock:
            return torch.cat([self._replayed(batch)[0] for batch in _full_batches(views, CUDA_BATCH)])[: len(views)]


def _full_batches(views: Tensor, size: int) -> list[Tensor]:
    *full, last = views.split(size)
    return [*full, torch.cat([last, last.new_zeros(size - len(last), *last.shape[1:])])]


def openvino_engines(network: Path, prefilter: Path | None) -> Engines:
    whole = OpenVinoEngine(network)
    return Engines(whole, OpenVinoEngine(prefilter, PREFILTER_BATCH) if prefilter else whole, torch.device("cpu"))


@cache
def _openvino() -> tuple[Any, Any]:
    """The module, and one core for the whole process.

    Each core swaps in a signal stack of its own. Cores that are freed out of order leave a dangling one, and the next
    signal then crashes the process.
    """
    # OpenVINO's converter reports each import to Intel. We do not use it, so it is never imported.
    blocked = "openvino.tools.ovc" not in sys.modules
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    if blocked:
        del sys.modules["openvino.tools.ovc"]
    return openvino, openvino.Core()


class OpenVinoEngine:
    """One small batch at a time on each core, so that its feature maps stay in that core's cache."""

    def __init__(self, graph: Path, batch: int = 1) -> None:
        self._graph = graph.read_bytes()  # now, since a package from a registry is deleted once it is loaded
        self._batch, self._lock = batch, threading.Lock()

    @cached_property
    def _queue(self) -> Any:
        openvino, core = _openvino()
        graph = core.read_model(self._graph)
        graph.reshape([self._batch, *(side.get_length() for side in list(graph.input().partial_shape)[1:])])
        threads = torch.get_num_threads()
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": str(threads),
            "ENABLE_CPU_PINNING": False,
        }
        return openvino.AsyncInferQueue(core.compile_model(graph, "CPU", settings), 2 * threads)

    def __call__(self, views: Tensor) -> Tensor:
        batches, logits = _full_batches(views, self._batch), {}

        def keep(request: Any, number: int) -> None:
            logits[number] = request.get_output_tensor().data.copy()

        with self._lock:
            self._queue.set_callback(keep)
            for number, batch in enumerate(batches):
                self._queue.start_async(batch.numpy(), number, share_inputs=True)
            self._queue.wait_all()
        return torch.from_numpy(np.concatenate([logits[number] for number in range(len(batches))]))[: len(views)]
