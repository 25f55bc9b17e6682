"""Bisecting k-means (Steinbach, Karypis and Kumar, KDD Workshop on Text Mining, 2000)."""

from covey_service.engines.bisecting.model import BisectingKMeansEngine

__all__ = ["BisectingKMeansEngine"]
