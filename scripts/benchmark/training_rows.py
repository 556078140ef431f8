"""The benchmark's rows on training. They need only what a training node has."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import contend, report
from phantom_stores import luna16_sized_store

from lungfusion.networks.devices import usable_gpus

NETWORKS = [("msh_cnn", False), ("msh_cnn", True), ("mfmpf", False)]


def training_rows(data: dict | None = None) -> None:
    data, on_gpu = data or compiled_for(luna16_sized_store(Path("sized"))), bool(usable_gpus())
    streamed = contend("trainers.streamed_batches", settings=data)
    report(f"Streamed batches of 128 from one core, {streamed['batch_bytes'] / 1e6:.0f} MB each", streamed)
    for model, full_width in NETWORKS:
        network, work = {"model": model, "full_width": full_width}, f"{model}{' at width 32' * full_width}: training"
        ours = contend("trainers.ours", **network, settings=data | {"compile_on_gpu": True})
        stock = contend("trainers.stock_monai", **network)
        report(work, ours, _for_samples(stock, ours["samples"]))
        if on_gpu:
            alone = _for_samples(stock | stock["network_alone"], ours["samples"])
            report(f"{work}, against the network alone", ours, alone)
            for label, settings in (("not compiled", {}), ("streamed", {"compile_on_gpu": True, "resident_share": 0})):
                ours = contend("trainers.ours", **network, settings=data | settings)
                report(f"{work}, {label}", ours, _for_samples(stock, ours["samples"]))


def compiled_for(data: dict) -> dict:
    """Compile all the networks side by side, untimed. PyTorch keeps the kernels on disk."""

    def compile_one(network: tuple[str, bool]) -> None:
        settings = data | {"compile_on_gpu": True, "resident_share": 0}
        first = contend("trainers.ours", model=network[0], full_width=network[1], settings=settings, steps=1)
        print(f"{network[0]}: compiled in {first['start_up']:.0f} s", flush=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_one, NETWORKS if usable_gpus() else []))
    return data


def _for_samples(result: dict, samples: int) -> dict:
    return result | {"samples": samples, "seconds": result["seconds"] * samples / result["samples"]}
