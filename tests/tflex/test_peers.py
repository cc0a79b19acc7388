import json
import socket

import pytest

from runner import UserError
from runner.config.system import System
from runner.tflex.devices import Towers, on_cpu
from runner.tflex.workers import peers
from runner.tflex.workers.team import Team

GPU = Towers(1, "GPU", (0,))


class Pair(Team):
    count = 2

    def __init__(self, *other):
        self._other = other

    def gather(self, message, patient):
        return json.loads(json.dumps([message, self._other]))


@pytest.mark.parametrize(
    ("visible", "other", "nccl"), [("", 0, False), ("", 1, True), ("1", 1, False), ("1", 0, True)]
)
def test_workers_that_share_a_gpu_do_without_nccl(monkeypatch, visible, other, nccl):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    team = Pair("GPU", 1, [f"{socket.gethostname()}:{other}"], None)
    assert peers.compare(team, GPU, 1, System()) == (2, nccl)


def test_the_chief_tells_why_another_worker_has_no_gpu(caplog):
    team = Pair("CPU", 1, [], "Install the driver.")
    with pytest.raises(UserError, match=r"worker 1 has no GPU, and others do\. Install the driver"):
        peers.compare(team, GPU, 1, System())
    assert peers.compare(team, on_cpu(1), 1, System()) == (2, False)
    assert "worker 1 runs on the CPU. Install the driver." in caplog.text
