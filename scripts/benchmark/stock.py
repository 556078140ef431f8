"""The baseline: what a competent MONAI user would write. Stock transforms, a cache, loader workers, eager PyTorch."""

from pathlib import Path

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, Dataset, MetaTensor
from torch import Tensor, nn

from lungfusion.detection.scoring import Scoring
from lungfusion.locations import usable_cores
from lungfusion.networks.batch_norm import NarrowBatchNorm3d
from lungfusion.networks.classifier import Classifier
from lungfusion.networks.convolution import PaddedConv3d
from lungfusion.networks.mfmpf.hierarchy import MFMPF, SliceModule
from lungfusion.scans.scan import Scan
from lungfusion.scans.views import NestedCubes, Views

BATCH_SIZE = 32
WINDOW = transforms.ScaleIntensityRange(-1000, 400, 0, 1, clip=True)


class SeparateSliceNetworks(nn.Module):
    """MFMPF's slice networks as the paper draws them, one after another, with the grouped weights."""

    def __init__(self, grouped: SliceModule, settings: dict) -> None:
        super().__init__()
        shape = {key: settings[key] for key in ("size", "widths", "hidden", "batch_norm")}
        self.networks = nn.ModuleList(SliceModule(1, **shape) for _ in range(grouped.groups))
        for group, network in enumerate(self.networks):
            weights = grouped.state_dict().items()
            network.load_state_dict({k: v.chunk(grouped.groups)[group] if v.ndim else v for k, v in weights})

    def forward(self, images: Tensor) -> Tensor:
        pairs = zip(self.networks, images.split(1, dim=1), strict=True)
        return torch.cat([network(image) for network, image in pairs], dim=1)


def plain(network: Classifier) -> Classifier:
    """The same function and weights, in stock layers. It keeps channels-last, which is a one-line change."""
    if isinstance(network, MFMPF):
        network.slice_level.networks = SeparateSliceNetworks(network.slice_level.networks, network.settings)
    for layer in network.modules():
        if isinstance(layer, NarrowBatchNorm3d):
            layer.__class__ = nn.BatchNorm3d
        elif isinstance(layer, PaddedConv3d):
            layer.__class__ = nn.Conv3d
    return network


def load(path: Path) -> Tensor:
    image = transforms.LoadImage(reader="PydicomReader" if path.is_dir() else None, ensure_channel_first=True)(path)
    return transforms.Orientation("LPS", labels=None)(image).clamp(min=-1000)


def to_voxels(image: Tensor, points: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(image.affine.numpy())
    return (points * [-1, -1, 1]) @ inverse[:3, :3].T + inverse[:3, 3]


def pitch_of(views: Views) -> float:
    return views.pitch if isinstance(views, NestedCubes) else views.field / views.size


class CubeToViews:
    """A cube at the views' pitch, [1, x, y, z], to the network's input."""

    def __init__(self, views: Views) -> None:
        self.views = views
        self.side = int(max(views.fields)) if isinstance(views, NestedCubes) else views.size

    def __call__(self, cube: Tensor) -> Tensor:
        views = self.views
        if isinstance(views, NestedCubes):
            resize = transforms.Resize([views.size] * 3, mode="trilinear")
            blocks = [resize(transforms.CenterSpatialCrop(int(field))(cube)).as_tensor() for field in views.fields]
            return torch.cat(blocks).permute(0, 3, 2, 1)
        cube = cube.as_tensor()[0]
        depths = torch.tensor(views.depths) / pitch_of(views) + (views.size - 1) / 2
        low, share = depths.long(), depths.frac()[:, None, None]
        stacks = (cube.permute(2, 1, 0), cube.permute(1, 2, 0).flip(1), cube.permute(0, 2, 1).flip(1))
        return torch.cat([stack[low].lerp(stack[low + 1], share) for stack in stacks])


def cubes_by_spacing(image: Tensor, points: np.ndarray, views: Views, side: int):
    """The tutorials' route: resample the whole scan, then crop. Returns a function from a row to its cube."""
    image = WINDOW(transforms.Spacing([pitch_of(views)] * 3, mode="bilinear", dtype=torch.float32)(image))
    image = transforms.BorderPad(side // 2 + 8)(image)
    starts = np.rint(to_voxels(image, points) - (side - 1) / 2).astype(int)
    return lambda row: transforms.SpatialCrop(roi_start=starts[row].tolist(), roi_end=(starts[row] + side).tolist())(
        image
    )


def views_by_spacing(image: Tensor, points: np.ndarray, views: Views) -> Dataset:
    to_views = CubeToViews(views)
    return Dataset(range(len(points)), [cubes_by_spacing(image, points, views, to_views.side), to_views])


def views_by_resample(image: Tensor, points: np.ndarray, views: Views) -> Dataset:
    """An expert's route: `Resample` at each candidate. It interpolates once, so its scores equal ours."""
    centres, size = to_voxels(image, points), torch.tensor(image.shape[1:])
    steps = (views.offsets / image.pixdim.float()).flatten(0, -2)
    above_air = image.as_tensor() + 1000
    resample = transforms.Resample("bilinear", "zeros", norm_coords=False, dtype=torch.float32)

    def read(row: int) -> Tensor:
        grid = (2 * (steps + torch.from_numpy(centres[row]).float()) + 1) / size - 1
        return resample(above_air, grid.T[:, :, None, None]).as_tensor().reshape(views.offsets.shape[:-1]) - 1000

    return Dataset(range(len(points)), [read, WINDOW])


@torch.inference_mode()
def score(network: Classifier, scoring: Scoring, dataset: Dataset, device: torch.device) -> np.ndarray:
    loader = DataLoader(dataset, batch_size=BATCH_SIZE, **loader_settings(device))
    batches = (batch.as_subclass(Tensor).to(device) for batch in loader)
    return torch.cat([scoring.decisions(batch, network.prefilter, network, 1) for batch in batches])[:, 0].cpu().numpy()


def workers(device: torch.device) -> int:
    """On a CPU the network already uses every core."""
    return min(14, usable_cores() - 1) if device.type == "cuda" else 0


def loader_settings(device: torch.device) -> dict:
    """Forked workers share the scan and the cache."""
    count = workers(device)
    return {"num_workers": count, "pin_memory": True, "multiprocessing_context": "fork"} if count else {}


def training_loader(scan: Scan, views: Views, batch_size: int, device: torch.device) -> DataLoader:
    """Cubes are cached once, untimed. Each epoch turns, scales, blurs and adds noise to them."""
    image = MetaTensor(scan.hu.T[None].astype("f4"), affine=torch.from_numpy(np.diag([-1, -1, 1, 1]) @ scan.affine))
    points = scan.voxel_to_world(np.random.default_rng(0).uniform(0.15, 0.85, (256, 3)) * scan.size)
    to_views = CubeToViews(views)
    cube_at = cubes_by_spacing(image, points, views, to_views.side * 5 // 4)
    steps = [
        transforms.Lambdad("image", cube_at),
        transforms.RandAffined(
            "image",
            [to_views.side] * 3,
            1.0,
            (0.14, 0.14, np.pi),
            None,
            (1, 1, 1),
            (0.2, 0.2, 0.2),
            padding_mode="zeros",
        ),
        transforms.RandFlipd("image", 0.5),
        transforms.RandGaussianSmoothd("image", prob=0.5),
        transforms.RandGaussianNoised("image", 0.6, std=0.05),
        transforms.Lambdad("image", to_views, track_meta=False),
    ]
    dataset = CacheDataset(
        [{"image": row, "label": torch.tensor([row % 2.0])} for row in range(len(points))],
        steps,
        progress=False,
        copy_cache=False,
    )
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**7)
    return DataLoader(dataset, batch_size=batch_size, sampler=sampler, **loader_settings(device))
