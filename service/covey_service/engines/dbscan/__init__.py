"""DBSCAN (Ester, Kriegel, Sander and Xu, KDD 1996): exact, and in linear memory."""

from covey_service.engines.dbscan.model import DbscanEngine

__all__ = ["DbscanEngine"]
