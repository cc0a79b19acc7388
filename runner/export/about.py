"""The JSON that describes an export: writing it, finding it, and comparing it with a line.

A SavedModel also has it in `assets.extra/`, and an ONNX file as metadata. Among its `steps`, `fit`
is the fit to the input's shape. If the file preprocesses, they are the steps of `test`, and any
`caveat` says what that costs in its score.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

from runner.checkpoint.stored import Metadata
from runner.config.settings import Settings
from runner.data.fingerprint import Fingerprint
from runner.data.preprocess import STEPS, Recipe, Step
from runner.errors import Origin, UserError
from runner.experiment.experiment import Experiment
from runner.net.modules import INPUT, OUTPUT
from runner.net.network import Network
from runner.tasks import TASKS, Task

About = Mapping[str, Any]

_ALWAYS = {"classes": list, "first_class_at": int, "input": dict, "moment": dict, "steps": list}
"""The keys that every release has written."""


def names_in_export(network: Network) -> dict[str, str]:
    """Maps the names of the network's inputs and outputs to those that they have in an export."""
    names = [*network.inputs, *network.outputs]
    return (
        {INPUT: "images", OUTPUT: "outputs"} if names == [INPUT, OUTPUT] else {k: k for k in names}
    )


def describe(experiment: Experiment, metadata: Metadata) -> dict[str, Any]:
    """Returns what a program needs to know to feed the export, and to read its outputs."""
    task, network = experiment.task, experiment.network
    own = [k for k, each in task.declared().items() if each is not Task.declared().get(k)]
    names, trained = names_in_export(network), asdict(metadata.progress)
    if metadata.data:
        trained["fold"] = Fingerprint.from_data(metadata.data).fold
    return {
        "classes": experiment.classes.names,
        "num_classes": experiment.classes.count,
        "trained": {"dataset": experiment.name, **trained},
        "conventions": experiment.conventions,
        "first_class_at": int(task.background_class.use),
        "task": {"type": _type_of(task)} | {k: v for k, v in _plain(task).items() if k in own},
        "preprocess": False,
        "inputs": {names[name]: list(network.shapes[name]) for name in network.inputs},
        "outputs": [names[name] for name in network.outputs],
        **preprocessing(task.recipe("validate")),
    }


def preprocessing(recipe: Recipe) -> dict[str, Any]:
    """Returns the part of the description that says how pixels become the network's input."""
    return {
        "input": {"shape": recipe.shape, "scale": "RGB or grey in 0..1, before the steps"},
        "moment": recipe.moment.values,
        "steps": list(map(_described, recipe.steps)),
    }


def parse(text: str | None, path: Path) -> About:
    """Returns the description of the export at `path`: the `text` in it, or else that beside it."""
    beside = Path(f"{path}.json")
    if text is None and not beside.is_file():
        raise UserError(
            f"only {beside.name} tells its classes and preprocessing, and that is not beside it. "
            "Put it back, or export the model again.",
            Origin(str(path)),
        )
    try:
        about = json.loads(text or beside.read_bytes())
    except ValueError:
        about = None
    if not isinstance(about, dict) or not all(
        isinstance(about.get(key), kind) for key, kind in _ALWAYS.items()
    ):
        message = "is not as export-model writes it. Export the model again."
        raise UserError(message, Origin(str(path if text else beside)))
    return about


def mismatches(about: About, experiment: Experiment) -> Iterator[str]:
    """Says how the `experiment` would feed the export, or read it, in another way than it needs."""
    task = experiment.task
    facts = {
        "the task": (about.get("task", {}).get("type"), _type_of(task)),
        "the number of classes": (about.get("num_classes"), experiment.classes.count),
        "the first class's output": (about["first_class_at"], int(task.background_class.use)),
    }
    if not about.get("preprocess"):
        recipe = task.recipe("validate")
        facts["the input's shape"] = about["input"].get("shape"), list(recipe.shape)
        if any(step.normalises for step in recipe.steps):
            facts["dataset.task.moment"] = about["moment"], _as_json(recipe.moment.values)
        for place, (stored, step) in enumerate(zip_longest(about["steps"], recipe.steps), 1):
            own = _as_json(_described(step)) if step else "absent"
            if not (stored and step and _is_same_step(stored, step)):
                facts[f"preprocessing step {place}"] = stored or "absent", own
                break
    for subject, (stored, own) in facts.items():
        if stored is not None and stored != own:
            yield f"{subject} is {_shown(stored)} in the file, and {_shown(own)} on this line"


def _is_same_step(stored: About, step: Step) -> bool:
    """A setting that is younger than the file does not count while it has its default."""
    defaults = {key: each.default for key, each in step.declared().items() if key not in stored}
    own = {k: v for k, v in _described(step).items() if k not in defaults or v != defaults[k]}
    return stored == _as_json(own)


def _described(step: Step) -> dict[str, Any]:
    names = {kind: name for name, kind in STEPS.items()}
    return _plain(step) | {"type": names.get(type(step), "fit")}


def _type_of(task: Task) -> str:
    return next(name for name, kind in TASKS.items() if kind is type(task))


def _plain(settings: Settings) -> dict[str, Any]:
    values = ((key, value) for key, value in settings.as_dict().items() if value is not None)
    return {key: _plain(value) if isinstance(value, Settings) else value for key, value in values}


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _shown(value: Any) -> str:
    return json.dumps(value).replace('"', "")
