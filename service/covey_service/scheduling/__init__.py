"""Admission control, and detached jobs with their leases."""
