"""What every bundle's network has."""

from typing import Any

from torch import nn


class Network(nn.Module):
    def __init__(self, **settings: Any) -> None:
        """`settings` are the subclass's arguments, from which a package rebuilds the network."""
        super().__init__()
        self.settings = settings
