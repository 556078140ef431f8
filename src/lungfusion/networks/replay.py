"""Record a function's GPU kernels once, as a CUDA graph, and replay them without Python in between."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARM_UP_CALLS = 3  # in which cuDNN picks its kernels and an optimiser makes its state
RECORDING = threading.Lock()  # a process can record one graph at a time, and a server loads models in a thread


class Replayed:
    """`function` must take the same shapes each time, and never wait for the GPU."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function, self._calls = function, 0
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        self._calls += 1
        with torch.cuda.device(self._stream.device):
            if self._calls <= WARM_UP_CALLS:
                return self._warm_up(inputs)
            if self._calls == WARM_UP_CALLS + 1:
                self._inputs = [each.clone() for each in inputs]
                # A loader's thread goes on pinning memory meanwhile.
                with RECORDING, torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._outputs = self._function(*self._inputs)
            for recorded, given in zip(self._inputs, inputs, strict=True):
                recorded.copy_(given)
            self._graph.replay()
            return [each.clone() for each in self._outputs]

    def _warm_up(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._function(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return list(outputs)
