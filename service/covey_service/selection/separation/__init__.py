"""Finds the partition that low density separates, or the Gaussian mixture that explains a narrow table."""

from covey_service.selection.separation.choice import Candidate, Separation, find_separation
from covey_service.selection.separation.units import has_common_unit

__all__ = ["Candidate", "Separation", "find_separation", "has_common_unit"]
