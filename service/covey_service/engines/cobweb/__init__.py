"""COBWEB: incremental clustering into a concept tree."""

from covey_service.engines.cobweb.model import CobwebEngine

__all__ = ["CobwebEngine"]
