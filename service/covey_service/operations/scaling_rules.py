"""Rejects a `scale` that would change the meaning of a metric."""

from covey_service.runtime.validation import require


def require_scale_compatible(scale: str | None, metric: str) -> None:
    require(
        metric != "haversine" or scale in (None, "none"),
        f"scale={scale!r} cannot be used with the haversine metric, which needs coordinates in degrees",
        parameter="scale",
    )
