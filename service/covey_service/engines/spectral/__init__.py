"""Spectral clustering by normalized cuts (Shi and Malik, IEEE TPAMI 22, 2000) of a nearest-neighbor graph."""

from covey_service.engines.spectral.model import SpectralEngine

__all__ = ["SpectralEngine"]
