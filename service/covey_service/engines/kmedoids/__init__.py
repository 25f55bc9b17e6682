"""k-medoids on any metric."""

from covey_service.engines.kmedoids.model import KMedoidsEngine

__all__ = ["KMedoidsEngine"]
