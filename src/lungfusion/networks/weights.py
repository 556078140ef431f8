"""Rebuild a network, and put saved weights in it or refuse them."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lungfusion import networks
from lungfusion.errors import InputError
from lungfusion.networks.network import Network


def describe_network(network: Network) -> dict[str, Any]:
    """Its public name as `kind`, and its arguments."""
    return {"kind": type(network).__name__, **network.settings}


def build_network(description: Mapping[str, Any]) -> Any:
    settings = dict(description)
    return getattr(networks, settings.pop("kind"))(**settings)


def with_weights[AnyNetwork: Network](
    network: AnyNetwork, path: str | Path | None, device: torch.device | str = "cpu"
) -> AnyNetwork:
    """`network` on `device`, with the weights at `path` if there is one. Every name and shape must match."""
    if path:
        if not Path(path).is_file():
            raise InputError(f"{path}: no such weights; a training writes them only when it finishes")
        try:
            network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True), strict=True)
        except (RuntimeError, TypeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(
                f"{path}: is damaged, unfinished, or holds weights of another shape than network_def; "
                "use the model.pt of a finished training with these settings"
            ) from error
    return network.to(device)
