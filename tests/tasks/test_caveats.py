"""What a detector says when its mAP means less than it seems to."""

import pytest

from runner.data.classes import Classes
from runner.tasks.detection.detect import Detect
from runner.tasks.detection.precision import Verdict


@pytest.mark.parametrize(
    ("labels", "note"),
    [
        ([[0, 1], [2]], None),
        ([[0], [2]], "over 2 of the 3 classes. The validation images have no dog."),
        ([[], []], "mAP is 0 whatever the network does"),
        ([[0, 1, 2] * 40], "more than 100 boxes, and up to 120"),
    ],
)
def test_what_limits_the_map_is_named(caplog, labels, note):
    caplog.set_level("INFO", "runner")
    verdicts = [Verdict(each, []) for each in labels]
    Detect().note_caveats(verdicts, Classes(3, ("cat", "dog", "owl")))
    assert [note in each for each in caplog.messages] == [True] * bool(note)
