import signal
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.plugin import Hook, register, setting
from tests.test_docs import documented_plugins
from tests.tools import assert_same_arrays, latest, names_in, once, trained

pytestmark = pytest.mark.grappler(False)

LINE = "tiny.yaml train.hooks=notes train.eval_interval=1"


@pytest.fixture
def calls():
    """Registers a hook that pauses every few steps, and returns the list of its calls."""
    calls = []

    @register("notes")
    class Notes(Hook):
        every: int = setting(5, "The steps between pauses.")

        def start(self, run):
            calls.append(("start", run.step))

        def next_pause(self, run):
            return run.step + self.every

        def pause(self, run):
            calls.append(("pause", run.step))
            note = run.step, run.metrics["loss"], run.validation.get("loss")
            run.memory.setdefault("notes", []).append(note)

        def finish(self, run):
            calls.append(("finish", run.step))

    return calls


def notes_in(folder, name="Notes 1"):
    return latest(folder).metadata.hooks[name]["memory"]["notes"]


def test_it_is_called_at_the_steps_that_it_asks_for_and_changes_nothing(cli, tiny, calls):
    plain = once(trained)
    cli("tiny.yaml", "train.hooks=[{type: notes, every: 3}, {type: notes, every: 7}]", "train")
    assert [step for step, *_ in notes_in(tiny)] == [3, 6, 9]
    assert [step for step, *_ in notes_in(tiny, "Notes 2")] == [7]
    assert calls[:2] + calls[-2:] == [("start", 0)] * 2 + [("finish", 10)] * 2
    assert_same_arrays(dict(latest(tiny).arrays()), plain)


@pytest.mark.parametrize("step", [3, 5])  # At 5, the stop interrupts the validation before it.
def test_its_memory_and_its_next_pause_survive_a_stop(cli, tiny, calls, at_step, step):
    cli(f"{LINE} system.search_path.checkpoint=whole train")
    assert None not in np.ravel(notes_in("whole"))
    calls.clear()
    at_step(step, lambda: signal.raise_signal(signal.SIGINT))
    cli(f"{LINE} train", status=130)
    cli(f"{LINE} train")
    assert notes_in(tiny) == notes_in("whole")
    assert calls[:4] == [("start", 0), ("finish", step), ("start", step), ("pause", 5)]


def test_the_hook_of_the_docs_ends_the_run_for_good(cli, tiny):
    Path("mine.py").write_text(documented_plugins())
    line = "--allow-code mine.py tiny.yaml train.eval_interval=1 system.max_epochs=3"
    line += " train.hooks.type=target_accuracy train.hooks.top1="
    assert "Stopping early, since" in cli(f"{line}0.1 train").err
    assert "change or remove target_accuracy in train.hooks" in cli(f"{line}0.1 train").err
    assert latest(tiny).metadata.progress.epoch == 1
    cli(f"{line}1 train")
    assert latest(tiny).metadata.progress.epoch > 1


def test_it_sees_the_state_and_the_folder(tiny):
    seen = []
    pause = lambda self, run: seen.append((run.epoch, run.folder, dict(run.state().arrays())))
    register("mine")(type("Mine", (Hook,), {"pause": pause}))
    runner.run("tiny.yaml", "train.hooks=mine", "train")
    assert [each[:2] for each in seen] == [(1, tiny), (2, tiny)]
    assert_same_arrays(seen[-1][2], dict(latest(tiny).arrays()))


def test_it_may_pause_once_and_finishes_after_the_last_save(tiny):
    seen = []
    note = lambda self, run: seen.append((run.step, names_in(run.folder)))
    members = {"next_pause": lambda self, run: run.step_at(1), "pause": note, "finish": note}
    register("mine")(type("Mine", (Hook,), members))
    runner.run("tiny.yaml", "train.hooks=mine", "system.checkpoint.save.interval=0", "train")
    assert seen == [(5, []), (10, ["checkpoint-2"])]


def failing(self, run):
    raise runner.RunError("the upload failed")


@pytest.mark.parametrize(
    ("members", "message", "step"),
    [
        (
            {"pause": lambda self, run: run.memory["a"]},
            r"hooks.py:\d+: Mine.pause raised KeyError",
            5,
        ),
        ({"pause": lambda self, run: run.memory.update(a=Path())}, "must hold JSON data", 5),
        ({"pause": failing}, "the upload failed", 5),
        ({"next_pause": lambda self, run: run.step}, "a whole number above 0", 0),
        ({"next_pause": lambda self, run: 2.5}, "next_pause gives 2.5", 0),
    ],
)
def test_its_mistakes_are_named_and_lose_no_step(tiny, members, message, step):
    register("mine")(type("Mine", (Hook,), members))
    with pytest.raises(runner.UserError, match=message):
        runner.run("tiny.yaml", "train.hooks=mine", "system.checkpoint.save.interval=0", "train")
    assert latest(tiny).metadata.progress.step == step


def test_a_pause_that_failed_is_repeated_once_its_settings_are_mended(cli, tiny):
    steps = []

    @register("mine")
    class Mine(Hook):
        divisor: int = setting(0, "It fails with 0.")

        def pause(self, run):
            steps.append(run.step // self.divisor)

    cli("tiny.yaml train.hooks=mine train", status=2)
    cli("tiny.yaml", "train.hooks={type: mine, divisor: 1}", "train")
    assert steps == [5, 10]
