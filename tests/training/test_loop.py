"""The loop, and a built-in hook that is written as docs/architecture.md says."""

import pytest

from runner.config.settings import setting
from runner.training.hooks.base import HOOKS, Hook, HookSettings
from tests.tools import latest

pytestmark = pytest.mark.grappler(False)


class Tally(Hook):
    def __init__(self, trainer, name, every):
        self._trainer, self._name, self._every = trainer, name, every

    @property
    def _steps(self):
        return self._trainer.engine.metadata.hooks.get(self._name, {"steps": [0]})["steps"]

    def steps_to_pause(self):
        return self._steps[-1] + self._every - self._trainer.progress.step

    def on_pause(self):
        if not self.steps_to_pause():
            steps = [*self._steps, self._trainer.progress.step]
            self._trainer.keep_hook_state(self._name, {"steps": steps})


class TallySettings(HookSettings):
    """Notes every few steps."""

    every: int = setting(1, "The steps between notes.")

    def build(self, trainer, name):
        return Tally(trainer, name, self.every)


def test_a_hook_gets_its_pauses_and_its_state_back(cli, tiny, monkeypatch):
    # As @HOOKS.register does, until the test ends.
    monkeypatch.setitem(HOOKS, "tally", TallySettings)
    stages = "system.max_steps=4 train system.max_steps= train"
    cli("tiny.yaml", "train.hooks={type: tally, every: 3}", *stages.split())
    assert latest(tiny).metadata.hooks["TallySettings 1"] == {"steps": [0, 3, 6, 9]}
