"""The subspace search that takes no parameters. docs/algorithms/auto.md states the method."""

from covey_service.engines.subspace.auto.engine import AutoEngine

__all__ = ["AutoEngine"]
