"""The model that a trial may call, and the limits on its calls."""

from dataclasses import dataclass

from fairtrial.gateway.providers import Endpoint
from fairtrial.records.provenance import ModelSettings


@dataclass(frozen=True)
class ModelConfig:
    endpoint: Endpoint
    settings: ModelSettings
