"""Run a packaged network: its exported graphs on a CPU, or its weights on a GPU."""

import sys
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lungfusion.detection.manifest import Manifest
from lungfusion.detection.scoring import Decide
from lungfusion.networks.mfmpf import MFMPF
from lungfusion.networks.msh_cnn import MSHCNN
from lungfusion.networks.weights import with_weights

NETWORKS = {"msh_cnn": MSHCNN, "mfmpf": MFMPF}


@dataclass
class Engines:
    exact: Decide
    bfloat16: Decide
    glance: Decide


def torch_engines(package: Path, manifest: Manifest, device: torch.device) -> Engines:
    network = NETWORKS[manifest.name](**manifest.network)
    network = with_weights(network, package / "models" / "model.pt", device).eval()

    def bfloat16(views: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            return network.decisions(views).float()

    return Engines(network.decisions, bfloat16, network.glance)


def openvino_engines(package: Path, manifest: Manifest) -> Engines:
    shape, graph = manifest.build_views().offsets.shape[:-1], (package / "models" / "model.onnx").read_bytes()
    exact, bfloat16 = (OpenVinoEngine(graph, shape, precision) for precision in ("f32", "bf16"))
    if not manifest.looks.glance:
        return Engines(exact, bfloat16, exact)
    return Engines(exact, bfloat16, OpenVinoEngine((package / "models" / "glance.onnx").read_bytes(), shape, "f32"))


class OpenVinoEngine:
    """One candidate at a time on each core, so that its feature maps stay in that core's cache."""

    def __init__(self, graph: bytes, shape: torch.Size, precision: str) -> None:
        self._graph, self._shape, self._precision = graph, shape, precision
        self._lock = threading.Lock()

    @cached_property
    def _queue(self) -> Any:
        # OpenVINO's converter reports each import to Intel. We do not use it, so it is never imported.
        blocked = "openvino.tools.ovc" not in sys.modules
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        import openvino

        if blocked:
            del sys.modules["openvino.tools.ovc"]
        core = openvino.Core()
        graph = core.read_model(self._graph)
        graph.reshape([1, *self._shape])
        threads = torch.get_num_threads()
        settings = {
            "INFERENCE_PRECISION_HINT": self._precision,
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": str(threads),
            "ENABLE_CPU_PINNING": False,
        }
        return openvino.AsyncInferQueue(core.compile_model(graph, "CPU", settings), 2 * threads)

    def __call__(self, views: Tensor) -> Tensor:
        logits = {}

        def keep(request: Any, row: int) -> None:
            logits[row] = request.get_output_tensor().data[0].copy()

        with self._lock:
            self._queue.set_callback(keep)
            for row, view in enumerate(views.numpy()):
                self._queue.start_async(view[None], row, share_inputs=True)
            self._queue.wait_all()
        return torch.from_numpy(np.array([logits[row] for row in range(len(views))]))
