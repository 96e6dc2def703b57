"""The model that a trial may call, and the limits on its calls."""

from dataclasses import dataclass

from fairtrial.gateway.providers import Endpoint
from fairtrial.records.provenance import ModelSettings


@dataclass(frozen=True)
class ModelConfig:
    """The one model that a trial may call, with its sampling settings and its limits on turns and cost."""

    endpoint: Endpoint
    settings: ModelSettings
