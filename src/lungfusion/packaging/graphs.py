"""Export a network's methods as ONNX graphs."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from lungfusion.packaging.widening import widened


class _Method(nn.Module):
    """The exporter takes only a `forward`."""

    def __init__(self, network: nn.Module, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, image: Tensor) -> Tensor:
        return getattr(self.network, self.name)(image)


def export_graph(network: nn.Module, method: str, shape: Sequence[int], path: Path) -> None:
    """`shape` is that of one input, and the graph takes any number of them."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Method(widened(network), method).eval(),
            (torch.zeros(2, *shape),),
            input_names=["image"],
            output_names=["pred"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=False)
