"""The `test` and `embed` sections: what is written for images that have no labels."""

from __future__ import annotations

from runner.config.settings import Settings, setting
from runner.config.types import Count
from runner.errors import UserError
from runner.net.network import Network
from runner.tasks import heads


class PredictionSettings(Settings):
    """What `test` writes."""

    top: Count | None = setting(
        None,
        "The most probable classes that predictions.csv lists for each image. By default 1, or "
        "for multilabel the labels that the image gets.",
    )


class EmbedSettings(Settings):
    """What `embed` writes."""

    layer: str | None = setting(
        None,
        "The layer or module whose output is written. By default, it is the input of the last "
        "layer with weights.",
    )

    def check_layers(self, network: Network) -> None:
        if self.layer is not None:
            network.require(self.layer, "embed.layer", self.origin("layer"))

    def features_in(self, network: Network, output: str) -> str:
        """Returns the name of the layer, or the input, that gives the features.

        Args:
            output: The one that the task learns.
        """
        if self.layer is not None:  # The last layer of a module gives its output.
            return network.require(self.layer, "embed.layer", self.origin("layer"))[-1]
        head = heads.last_learnt(network, output)
        if head is None or len(head.inputs) > 1:
            raise UserError(
                f"no single layer with weights and one input leads to {output!r}, so the features "
                "are not evident. Name a layer in embed.layer; the action info lists them.",
                self.origin("layer"),
            )
        return head.inputs[0]
