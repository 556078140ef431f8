"""Time DICOM series from eight senders through the server and back to a PACS, against `predict` on the same ones.

    python scripts/check_serving.py SERIES_FOLDER...

The last folder is sent alone afterwards, for one round trip. It needs DCMTK. The senders and the PACS share the cores.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from peers import SENDERS, send_until_acknowledged
from processes import run, use_of, wait_until
from served import Pacs, Server


def main(folders: list[Path]) -> None:
    *many, last = folders
    start = time.monotonic()
    run("lungfusion", "predict", *many, "-o", "out")
    batch, server, pacs, memory = time.monotonic() - start, Server(Path.cwd()), Pacs(), []

    def answered(count: int) -> bool:
        memory.append(use_of(psutil.Process(server.process.pid))[0])
        return sum(each.Modality == "SR" for each in pacs.stored) >= count

    start = time.monotonic()
    with pacs.running(), server.running("--model", "msh_cnn", "--send-to", pacs.address):
        with ThreadPoolExecutor(SENDERS) as senders:
            senders.map(lambda folder: send_until_acknowledged(folder, server.dicom_port), many)
            wait_until(lambda: answered(len(many)), 60 * len(many), pause=0.25)
        server.wait_until_idle()
        served, start = time.monotonic() - start, time.monotonic()
        send_until_acknowledged(last, server.dicom_port)
        wait_until(lambda: answered(len(folders)), pause=0.1)
        print(f"one series to its report, with 1 s of quiet: {time.monotonic() - start:.1f} s")
    print(f"{len(many)} series, start-up included: predict {batch:.0f} s, the server {served:.0f} s")
    print(f"the server: {batch / served:.0%} of predict's rate, in {max(memory) / 1e9:.1f} GB")


if __name__ == "__main__":
    given = [Path(each).resolve() for each in sys.argv[1:]]
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with TemporaryDirectory() as work:
        os.chdir(work)
        main(given)
