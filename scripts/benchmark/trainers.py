"""Each function is one timed piece of training, with the paper's width of MSH-CNN if `full_width`."""

import time
from collections.abc import Iterable
from itertools import islice, repeat

import torch
from ignite.engine import Events
from phantom_stores import upright_phantom

from lungfusion.locations import shipped_root
from lungfusion.networks.devices import pick_device
from lungfusion.training.bundles import build

DEVICE = pick_device()
GPU = DEVICE.type == "cuda"
FULL_WIDTH = {"width": 32, "branch_widths": [64, 128, 128], "hidden": 256}
BATCH_SIZE = 128 if GPU else 32
WARM_UP, STEPS = (30, 300) if GPU else (2, 6)
STOCK_STEPS = 84 if GPU else STEPS  # a whole number of rounds of its workers


def built(model: str, full_width: bool, settings: dict, *ids: str) -> list:
    """The optimiser, the slices and the missing prefilter equal the baseline's."""
    like_stock = {"optimizer": "adamw", "slices_per_step": 6, "batch_size": BATCH_SIZE, "epochs": 1}
    like_stock |= {"network_def::prefilter": False} if model == "msh_cnn" else {}
    like_stock |= {f"network_def::{key}": value for key, value in FULL_WIDTH.items() if full_width}
    return build(shipped_root() / "bundles" / model, ["train"], like_stock | settings, *ids)


def now() -> float:
    """Once the GPU has done its work."""
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(model: str, full_width: bool, settings: dict, steps: int = STEPS) -> dict:
    """The bundle's own trainer."""
    (trainer,) = built(model, full_width, settings | {"steps_per_epoch": WARM_UP + steps}, "train::trainer")
    moments = [now()]
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED(once=[WARM_UP, WARM_UP + steps]), lambda: moments.append(now())
    )
    trainer.run()
    return {"seconds": moments[2] - moments[1], "samples": steps * BATCH_SIZE, "start_up": moments[1] - moments[0]}


def streamed_batches(settings: dict) -> dict:
    """What one worker does for MSH-CNN, once the store is in the page cache."""
    (batches,) = built("msh_cnn", False, settings | {"batch_size": 128, "resident_share": 0}, "train::dataset")
    torch.set_num_threads(1)
    for _ in range(2):
        start = time.perf_counter()
        sizes = [batches[step]["blocks"].sent.nbytes for step in range(len(batches))]
    return {"seconds": time.perf_counter() - start, "samples": 128 * len(sizes), "batch_bytes": sum(sizes) / len(sizes)}


def stock_monai(model: str, full_width: bool) -> dict:
    """Its `network_alone` has no data path: one batch lies on the device, and autocast is on."""
    import stock

    network, views = built(model, full_width, {}, "network_def", "views")
    network = stock.plain(network).to(DEVICE).train()
    trained = getattr(network, "slice_level", network)
    optimizer = torch.optim.AdamW(trained.parameters())

    def train(some: Iterable[dict], autocast: bool) -> None:
        for batch in some:
            optimizer.zero_grad()
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
                logits = trained(batch["image"].as_subclass(torch.Tensor).to(DEVICE))
            labels = batch["label"].to(DEVICE).expand_as(logits)
            torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), labels).backward()
            optimizer.step()

    def rate(batches: Iterable[dict], autocast: bool) -> dict:
        train(islice(batches, WARM_UP + stock.workers(DEVICE)), autocast)  # past the batches made meanwhile
        start = now()
        train(islice(batches, STOCK_STEPS), autocast)
        return {"seconds": now() - start, "samples": STOCK_STEPS * BATCH_SIZE}

    alone = None
    if GPU:
        image = torch.rand(BATCH_SIZE, *views.offsets.shape[:-1], device=DEVICE)
        alone = rate(repeat({"image": image, "label": torch.ones(BATCH_SIZE, 1, device=DEVICE)}), True)
    return rate(iter(stock.training_loader(upright_phantom(0).scan, views, BATCH_SIZE, DEVICE)), GPU) | {
        "network_alone": alone
    }
