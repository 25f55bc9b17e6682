"""Gaussian mixtures, fitted by expectation-maximization (EM)."""

from covey_service.engines.mixture.model import GaussianMixtureEngine

__all__ = ["GaussianMixtureEngine"]
