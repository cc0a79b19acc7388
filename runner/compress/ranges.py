"""The session that suggests quantizers' ranges, from the values that training shows."""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import Any

from runner.compress.range_settings import RangeSettings
from runner.lazy import Array, np
from runner.overriders.site import Values
from runner.report.progress import meter
from runner.training.trainer import MOST_STEPS, Learning

log = logging.getLogger(__name__)


class Ranges(Learning):
    """Trains its own copy of the state, and saves nothing."""

    def suggest(self, settings: RangeSettings) -> dict[str, Any]:
        """Returns a value for each state that is asked for, by its name, and takes them on."""
        wanted = settings.parameters.overriders
        asked = [
            (each, member, wanted[type(member)])
            for each in self._experiment.attachments
            for member in each.chain.members
            if type(member) in wanted
        ]
        if settings.num_epochs:
            pairs = {(each.scope, asks.percentile.of(each)) for each, _, asks in asked}
            means, magnitudes = self._observe(settings, pairs)
        else:
            self._update_overriders()
        state = self._snapshot()
        values, found = Values(state.entries, state.read), {}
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
        self._saver.assign(self._session, values.changed)
        return found

    def _observe(
        self, settings: RangeSettings, pairs: set[tuple[str, float]]
    ) -> tuple[dict[str, Array], dict[tuple[str, float], float]]:
        """Returns each scope's mean input, and the mean of each percentile of its magnitudes."""
        window, scopes = settings.parameters.profile, sorted({scope for scope, _ in pairs})
        switches = [name for name in self._weights if name.endswith(".enable")]
        self._saver.assign(self._session, dict.fromkeys(switches, False))
        while steps := int(min(self._steps_to(window.start), MOST_STEPS // 8)):
            self._advance(steps)
        count = max(1, int(self._steps_to(window.end)))
        means: dict[str, Any] = defaultdict(float)
        magnitudes: dict[tuple[str, float], float] = defaultdict(float)
        with meter("profile", count, unit="batches") as shown:
            for _ in range(count):
                samples = self._updater.sampler_at(self._snapshot()).sample(scopes, {})
                for scope, x in samples.items():
                    means[scope] += x / count
                for scope, percent in (pair for pair in pairs if pair[0] in samples):
                    found = np.percentile(abs(samples[scope]), percent, method="inverted_cdf")
                    magnitudes[scope, percent] += float(found) / count
                self._advance()
                shown.advance(1)
        self._saver.assign(self._session, dict.fromkeys(switches, True))
        return means, magnitudes
