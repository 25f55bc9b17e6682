"""HDBSCAN (Campello, Moulavi and Sander, PAKDD 2013), with GLOSH outlier scores (TKDD 2015)."""

from covey_service.engines.hdbscan.model import HdbscanEngine

__all__ = ["HdbscanEngine"]
