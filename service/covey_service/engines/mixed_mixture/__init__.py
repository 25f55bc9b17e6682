"""Mixtures over numeric and categorical columns."""

from covey_service.engines.mixed_mixture.model import MixedMixtureEngine

__all__ = ["MixedMixtureEngine"]
