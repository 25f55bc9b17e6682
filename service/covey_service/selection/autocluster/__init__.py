"""AutoCluster: chooses the preprocessing, the algorithm and k for a table."""

from covey_service.selection.autocluster.configuration import (
    AutoClusterOptions,
    Configuration,
    SampleFit,
    fit_configuration,
)
from covey_service.selection.autocluster.search import Selection, estimate_memory, select_configuration

__all__ = [
    "AutoClusterOptions",
    "Configuration",
    "SampleFit",
    "Selection",
    "estimate_memory",
    "fit_configuration",
    "select_configuration",
]
