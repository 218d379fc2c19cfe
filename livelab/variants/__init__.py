"""The ways to run an agent that a comparison tries."""

from livelab.variants.combinations import vary
from livelab.variants.variant import (
    Config,
    Variant,
    as_variant,
    as_variants,
    default_config,
    read_config,
)

__all__ = [
    "Config",
    "Variant",
    "as_variant",
    "as_variants",
    "default_config",
    "read_config",
    "vary",
]
