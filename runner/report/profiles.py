"""Prints the result of the `profile` action: time and memory by layer, a summary, and advice."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from runner.report.tables import Table

_COLUMNS = ("layer", "MACs", "forward ms", "backward ms", "forward MB", "backward MB")


def show(profile: Mapping[str, Any]) -> None:
    """Prints what `Profile.profile` returns."""
    rows = [
        (
            each["layer"],
            each["macs"] or None,
            *(round(each[key], 2) for key in ("forward_ms", "backward_ms")),
            *(round(each[key] / 1e6, 2) for key in ("forward_bytes", "backward_bytes")),
        )
        for each in profile["layers"]
    ]
    Table(_COLUMNS, rows).with_totals(*_COLUMNS[1:]).show()
    if ops := profile["float32_ops"]:
        slow = [(x["op"], round(x["ms"], 2), len(x["layers"]), x["layers"][0]) for x in ops]
        Table(("op that stays in float32", "ms", "layers", "slowest in"), slow).show()
    print(
        f"A step takes {profile['step_ms']:.1f} ms on {profile['layout']}: "
        f"{profile['images_per_second']:,.0f} images/s. It waits for input "
        f"{profile['input_wait']:.1%} of the time.\n"
        f"Its peak memory is {profile['peak_bytes'] / 1e6:,.1f} MB, besides "
        f"{profile['variable_bytes'] / 1e6:,.1f} MB of variables. The process's is "
        f"{profile['process_peak_bytes'] / 1e6:,.0f} MB."
    )
    for line in profile["advice"]:
        print(line)
