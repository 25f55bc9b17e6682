"""Agglomerative clustering under six linkages."""

from covey_service.engines.agglomerative.model import AgglomerativeEngine

__all__ = ["AgglomerativeEngine"]
