"""Lumbermark (Gagolewski, arXiv 2604.07143): k clusters from the mutual reachability spanning tree."""

from covey_service.engines.lumbermark.model import LumbermarkEngine

__all__ = ["LumbermarkEngine"]
