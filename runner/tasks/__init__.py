"""What a label, a loss and a metric are. Importing this package registers every task."""

from runner.tasks import classify
from runner.tasks.base import TASKS, Scores, Task

__all__ = ["TASKS", "Scores", "Task", "classify"]
