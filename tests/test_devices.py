"""The choice of device and the number of workers, on pretended hardware."""

import os

import pytest
import torch
from processes import wait_until

from lungfusion import InputError
from lungfusion.locations import usable_cores
from lungfusion.networks.devices import pick_device, usable_gpus
from lungfusion.parallel import parallel_map

V100, A10, H100, FUTURE = (7, 0), (8, 6), (9, 0), (13, 0)


@pytest.fixture
def gpus(monkeypatch):
    def install(capabilities, targets="sm_75 sm_80 sm_90 sm_120"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
        monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)

    return install


def test_only_gpus_with_kernels_are_chosen(gpus, monkeypatch):
    gpus([V100, A10, H100, FUTURE])
    assert [gpu.index for gpu in usable_gpus()] == [1, 2] and pick_device("cpu").type == "cpu"
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert (pick_device().index, pick_device("cuda:1").index) == (2, 1)
    gpus([V100, FUTURE], "sm_80 compute_120")
    assert [gpu.index for gpu in usable_gpus()] == [1]
    gpus([V100])
    assert pick_device().type == "cpu"


@pytest.mark.parametrize(("name", "cause"), [("cuda", "no kernels"), ("cuda:1", "sees 1"), ("gpu", "not known")])
def test_a_device_that_cannot_be_used_is_refused(gpus, name, cause):
    gpus([V100])
    with pytest.raises(InputError, match=cause):
        pick_device(name)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("lungfusion.locations.CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert usable_cores() == cores


def rank_once_both_have_started(folder):
    (folder / f"{os.getpid()}.started").touch()
    wait_until(lambda: len(list(folder.glob("*.started"))) == 2)
    return os.environ["LOCAL_RANK"]


@pytest.mark.slow
def test_each_worker_has_its_own_rank(tmp_path):
    assert sorted(parallel_map(rank_once_both_have_started, [tmp_path] * 2, workers=2)) == ["0", "1"]
