"""k-means, spherical k-means and k-modes."""

from covey_service.engines.kmeans.model import KMeansEngine

__all__ = ["KMeansEngine"]
