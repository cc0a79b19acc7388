"""Keeps the trials of a hyperparameter sweep in an Optuna study, and chooses their values."""

from __future__ import annotations

import importlib
import importlib.util
import json
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.errors import UserError, listing
from runner.sweep.settings import Span, SweepSettings

_DEFAULT_TRIALS = 20
_RANDOM_FIRST = 5
"""The trials that TPE draws at random, before it has enough to go by."""


def require_optuna() -> None:
    """Raises a UserError if Optuna is not installed."""
    if not importlib.util.find_spec("optuna"):
        raise UserError("sweep needs an extra. In runner's checkout: pip install '.[sweep]'")


class Study:
    """Opens the Optuna study `name`, or creates it. It refuses one with another search space.

    Unless `sweep.storage` is set, the study is kept in a file in `folder`.
    """

    def __init__(self, settings: SweepSettings, folder: Path, name: str, seed: int) -> None:
        self._optuna = optuna = importlib.import_module("optuna")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._settings, self._seed = settings, seed
        with self._connecting():
            storage: Any = settings.storage
            if not storage:  # Unlike SQLite, a journal is safe on a shared disk.
                backend = optuna.storages.journal.JournalFileBackend(str(folder / "sweep.log"))
                storage = optuna.storages.JournalStorage(backend)
            pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
            self._study = optuna.create_study(
                storage=storage,
                pruner=pruner,
                study_name=name,
                direction="maximize",
                load_if_exists=True,
            )
        own = {k: v.as_dict() if isinstance(v, Span) else v for k, v in settings.space.items()}
        own["(grid)"] = list(settings.space) if settings.sampler == "grid" else None
        stored = self._study.user_attrs.get("space", own)
        if changed := [key for key in own | stored if own.get(key) != stored.get(key)]:
            raise UserError(
                f"this sweep began with another space: {listing(changed)} differs. Restore it, or "
                "begin a new sweep with another sweep.folder and sweep.name.",
                settings.origin("space"),
            )
        self._study.set_user_attr("space", own)

    @property
    def size(self) -> int:
        """The number of trials that the whole sweep should have."""
        settings = self._settings
        if settings.sampler != "grid":
            return settings.trials or _DEFAULT_TRIALS
        points = math.prod(map(len, settings.axes().values()))
        return min(points, settings.trials or points)

    def trials(self) -> list[Any]:
        """Returns all trials as they now stand."""
        return self._study.get_trials(deepcopy=False)

    def begin(self) -> Any:
        """Returns a new trial, or None if all have begun."""
        return self._study.ask() if len(self.trials()) < self.size else None

    def reopen(self, frozen: Any) -> Any:
        """Turns an unfinished `FrozenTrial` from `trials` into a live trial, to resume it."""
        return self._optuna.trial.Trial(self._study, frozen._trial_id)

    def values(self, trial: Any) -> dict[str, Any]:
        """Returns the trial's value for each swept key. Only the first call samples them."""
        samplers, settings = self._optuna.samplers, self._settings
        # Each trial has its own seed, or a restarted sweep would repeat its first draws.
        seed = (self._seed * 1_000_003 + trial.number) % 2**32
        sampler = samplers.RandomSampler(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if settings.sampler == "tpe":
                sampler = samplers.TPESampler(
                    seed=seed, n_startup_trials=_RANDOM_FIRST, multivariate=False
                )
            elif settings.sampler == "grid":
                sampler = samplers.PartialFixedSampler(self._point(trial.number), sampler)
            self._study.sampler = sampler
            return self.decoded(
                {key: _suggest(trial, key, each) for key, each in settings.space.items()}
            )

    def decoded(self, params: dict[str, Any]) -> dict[str, Any]:
        """Decodes a trial's stored parameters, in which choices from a list are JSON text."""
        return {
            key: json.loads(each) if isinstance(each, str) else each for key, each in params.items()
        }

    def end(self, trial: Any, state: str, score: float | None = None) -> None:
        """Records a trial's final `state`: "COMPLETE" with a `score`, "PRUNED" or "FAIL"."""
        self._study.tell(trial, score, self._optuna.trial.TrialState[state])

    def _point(self, number: int) -> dict[str, Any]:
        """Returns the grid point of trial `number`. The last key varies fastest."""
        point = {}
        for key, values in reversed(self._settings.axes().items()):
            number, place = divmod(number, len(values))
            point[key] = values[place]
        return point

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        """Turns a failure to open the storage into a UserError that hides any password."""
        try:
            yield
        except Exception as error:  # Each database's driver has errors of its own.
            cause = str(error.__cause__ or error).split("\n")[0]
            secret = re.search(r"://[^:/@]*:(.+)@", self._settings.storage or "")
            cause = cause.replace(secret[1], "***") if secret else cause
            raise UserError(
                f"cannot open the sweep's storage: {cause}. "
                "Check sweep.storage, and that its driver is installed.",
                self._settings.origin("storage"),
            ) from None


def _suggest(trial: Any, key: str, span: Any) -> Any:
    if not isinstance(span, Span):
        return trial.suggest_categorical(key, span)
    if span.is_whole:
        return trial.suggest_int(key, span.low, span.high, step=span.step or 1, log=span.log)
    return trial.suggest_float(key, span.low, span.high, step=span.step, log=span.log)
