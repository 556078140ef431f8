"""Try the GPU, or the CPU if there is none: train each bundle, compare with the CPU, and time it against stock MONAI.

python scripts/benchmark/gpu_check.py [SCAN...] [-o gpu-check.json]
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import lungfusion  # isort: skip  # first, for the environment that it sets
import torch
from harness import HEADER, contend, report, rows
from phantom_stores import luna16_sized_store, outlined_store
from training_rows import compiled_for, training_rows

from lungfusion.files import write_json
from lungfusion.locations import BUNDLES, MODELS, usable_cores
from lungfusion.networks.devices import describe_devices


def check(function: str, model: str, **arguments: object) -> tuple[str, dict]:
    try:
        result = contend(f"device_checks.{function}", model=model, **arguments)
    except SystemExit:  # its traceback is on the console, and the other checks still tell something
        result = {"passed": False}
    print(f"{(name := f'{model} {function}')}: {result}", flush=True)
    return name, result


def run_checks(scans: list[str]) -> tuple[dict, dict]:
    """Nothing is timed yet, so this shares the machine with compiling."""
    with ThreadPoolExecutor(max(1, usable_cores() // 2)) as pool:
        sized = pool.submit(lambda: compiled_for(luna16_sized_store(Path("sized"))))
        checks = [pool.submit(check, "scores_agree", model, scans=scans) for model in MODELS]
        data = outlined_store(Path("outlined"))
        checks += [pool.submit(check, "trains", bundle, data=data) for bundle in BUNDLES]
        checks += [pool.submit(check, "steps_agree", model, data=data) for model in MODELS]
        return dict(each.result() for each in checks), sized.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="*", type=os.path.abspath, help="a phantom by default")
    parser.add_argument("-o", "--output", type=os.path.abspath, default="gpu-check.json")
    arguments, start = parser.parse_args(), time.monotonic()
    result = {"lungfusion": lungfusion.__version__, "torch": torch.__version__, "device": describe_devices("auto")}
    result |= {"cores": usable_cores(), "scans": len(arguments.scans), "checks": {}, "rows": rows}
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # these runs are of no use to a team
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            result["checks"], sized = run_checks(arguments.scans)
            print(f"\n{result['device']}\n\n{HEADER}")
            for model in MODELS:
                timed = contend("device_checks.volume_to_findings", model=model, scans=arguments.scans)
                report(f"{model}: decoded volume to findings", timed)
            training_rows(sized)
        finally:
            write_json(Path(arguments.output), result | {"seconds": time.monotonic() - start})
    if failed := [name for name, each in result["checks"].items() if not each["passed"]]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
