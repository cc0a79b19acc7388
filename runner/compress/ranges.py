"""Suggests quantizers' ranges from the values that their inputs take during training."""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import Any

from runner.compress.range_settings import RangeSettings
from runner.lazy import Array, np
from runner.overriders.site import HostValues
from runner.report.progress import meter
from runner.roles import Role
from runner.training import loop
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)


def suggest(trainer: Trainer, settings: RangeSettings) -> dict[str, Any]:
    """Returns a suggested value for each requested quantizer variable, by the variable's name.

    If `settings.num_epochs` is not 0, it trains and samples the quantizers' inputs. Otherwise it
    runs one update of the overriders. Either way, the `trainer` is left with the suggested values.
    """
    wanted = settings.parameters.overriders
    asked = [
        (each, member, wanted[type(member)])
        for each in trainer.experiment.attachments
        for member in each.chain.members
        if type(member) in wanted
    ]
    if settings.num_epochs:
        pairs = {(each.scope, asks.percentile.of(each)) for each, _, asks in asked}
        means, magnitudes = _observe(trainer, settings, pairs)
    else:
        trainer.update_overriders()
    state = trainer.snapshot()
    values, found = HostValues(state.read), {}
    for each, member, asks in asked:
        site, own = each.site(values), {}
        if settings.num_epochs and each.scope in means:
            magnitude = magnitudes[each.scope, asks.percentile.of(each)]
            own = member.suggest(means[each.scope], magnitude, site)  # type: ignore[attr-defined]
            for target in set(asks.targets) - set(own):
                log.warning("%s suggests no %s, so that is as it was.", member.type, target)
        for target in asks.targets:
            member.put(site, target, own.get(target, member.get(site, target)))
            found[member.name_at(site, target)] = member.get(site, target).item()
    trainer.engine.assign(values.changed)
    return found


def _observe(
    trainer: Trainer, settings: RangeSettings, pairs: set[tuple[str, float]]
) -> tuple[dict[str, Array], dict[tuple[str, float], float]]:
    """Trains with the overriders off, and samples their inputs over the configured epochs.

    `pairs` holds (scope, percentile), where a scope names an overridden tensor. Returns the input
    at each scope, and each pair's percentile of the magnitudes, both averaged over the batches.
    """
    window, scopes = settings.parameters.profile, sorted({scope for scope, _ in pairs})
    parameters, first = trainer.experiment.parameters, trainer.snapshot()
    switches = {k: first.read(k) for k, p in parameters.items() if p.role is Role.SWITCH}
    trainer.engine.assign(dict.fromkeys(switches, False))
    loop.run(trainer, [], trainer.steps_to(window.start))
    count = max(1, int(trainer.steps_to(window.end)))
    means: dict[str, Any] = defaultdict(float)
    magnitudes: dict[tuple[str, float], float] = defaultdict(float)
    with meter("profile", count, unit="batches") as shown:
        for _ in range(count):
            samples = trainer.updater.sampler_at(trainer.snapshot()).sample(scopes, {})
            for scope, x in samples.items():
                means[scope] += x / count
            for scope, percent in (pair for pair in pairs if pair[0] in samples):
                found = np.percentile(abs(samples[scope]), percent, method="inverted_cdf")
                magnitudes[scope, percent] += float(found) / count
            trainer.advance()
            shown.advance(1)
    trainer.engine.assign(switches)
    return means, magnitudes
