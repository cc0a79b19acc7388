"""What a label, a loss and a metric are. Importing this package registers every task."""

from runner.tasks import classify, multilabel, segment
from runner.tasks.base import TASKS, Task
from runner.tasks.detection import detect
from runner.tasks.scores import Scores

__all__ = ["TASKS", "Scores", "Task", "classify", "detect", "multilabel", "segment"]
