"""The view model of page.html. It holds only text and numbers; the template produces all markup."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey.results.display import Summary, escape_unprintable

_PALETTE = (
    "#2a6fdb", "#e8590c", "#0f9d74", "#c2398f", "#7048e8", "#c99700",
    "#0c9bb8", "#d6303f", "#6a9a1f", "#8d5a3b", "#3b4a8c", "#ee7fa8",
)  # fmt: skip
NOISE_COLOR, NEUTRAL_COLOR = "#c3c9d3", "#47505e"
_MARGIN, _BOTTOM_MARGIN, _CHARACTER_WIDTH = 12, 42, 6.2  # pixels
_MIN_LABEL_DISTANCE = 16  # pixels

MarkStyle = Literal["dots", "line", "dashes", "area"]  # the classes of page.css


def get_cluster_color(cluster: int) -> str:
    return NOISE_COLOR if cluster < 0 else _PALETTE[cluster % len(_PALETTE)]


def get_point_size(point_count: int) -> float:
    """Return the diameter, in pixels, of each of `point_count` points."""
    return 6 if point_count < 500 else 4.5 if point_count < 1500 else 3.2


def truncate_text(text: str, max_length: int = 32) -> str:
    text = escape_unprintable(text)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str] = field(default_factory=dict)  # the label of each tick value

    @classmethod
    def from_values(cls, title: str, values: ArrayLike, integer_ticks: bool = False) -> Self:
        """Return an axis slightly wider than `values`, with about five round ticks."""
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        span = max(high - low, abs(high) * 1e-12) if high > low else abs(high) or 1.0
        low, high = low - span / 25, high + span / 25
        unit = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= high - low)
        step = max(step, 1) if integer_ticks else step
        # The exponents of the least and the most significant digit.
        min_exponent, max_exponent = (math.floor(math.log10(size)) for size in (step, max(-low, high)))
        if min_exponent >= -6 and max_exponent < 13:
            format_spec = f",.{max(-min_exponent, 0)}f"
        else:
            format_spec = f".{max(max_exponent - min_exponent, 0) + 1}g"
        ticks = (step * index for index in range(math.ceil(low / step), math.floor(high / step) + 1))
        return cls(truncate_text(title, 48), low, high, {tick: format(tick, format_spec) for tick in ticks})

    def normalize_values(self, values: ArrayLike) -> NDArray[np.float64]:
        """Map `low` to 0 and `high` to 1."""
        return np.asarray((np.asarray(values, np.float64) - self.low) / (self.high - self.low))


@dataclass(frozen=True)
class Mark:
    style: MarkStyle
    path: str  # SVG path data
    color: str
    width: float = 0


@dataclass
class Chart:
    """An SVG plot. `width` and `height` are pixels; the methods take data coordinates."""

    x_axis: Axis
    y_axis: Axis
    width: int = 500
    height: int = 320
    marks: list[Mark] = field(default_factory=list)
    labels: list[tuple[float, float, str, str]] = field(default_factory=list)  # x, y, text, color

    @property
    def plot_area(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom edges, in pixels."""
        left = 30 + _CHARACTER_WIDTH * max(map(len, self.y_axis.ticks.values()), default=0)
        return left, _MARGIN, self.width - _MARGIN, self.height - _BOTTOM_MARGIN

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        """Evenly spaced ticks of the x axis, as many as fit without their labels overlapping."""
        left, _, right, _ = self.plot_area
        required_width = sum(_CHARACTER_WIDTH * (len(text) + 0.5) for text in self.x_axis.ticks.values())
        return [*self.x_axis.ticks.items()][:: max(1, math.ceil(required_width / (right - left)))]

    def to_x_pixels(self, values: ArrayLike) -> NDArray[np.float64]:
        left, _, right, _ = self.plot_area
        return np.round(left + self.x_axis.normalize_values(values) * (right - left), 1)

    def to_y_pixels(self, values: ArrayLike) -> NDArray[np.float64]:
        _, top, _, bottom = self.plot_area
        return np.round(bottom - self.y_axis.normalize_values(values) * (bottom - top), 1)

    def add_points(self, xs: ArrayLike, ys: ArrayLike, color: str, size: float) -> None:
        pixels = dict.fromkeys(zip(self.to_x_pixels(xs).tolist(), self.to_y_pixels(ys).tolist()))
        path = "".join(f"M{x:g} {y:g}h0" for x, y in pixels if not math.isnan(x + y))
        self.marks.append(Mark("dots", path, color, size))

    def add_polyline(self, style: MarkStyle, xs: ArrayLike, ys: ArrayLike, color: str) -> None:
        self.marks.append(Mark(style, format_polyline(self.to_x_pixels(xs), self.to_y_pixels(ys)), color))

    def add_label(self, x: float, y: float, text: str, color: str) -> None:
        """Add a circled `text`, unless it would cover an earlier label."""
        position = float(self.to_x_pixels(x)), float(self.to_y_pixels(y))
        if all(math.dist(position, label[:2]) >= _MIN_LABEL_DISTANCE for label in self.labels):
            self.labels.append((*position, text, color))


def format_polyline(xs: Iterable[float], ys: Iterable[float]) -> str:
    """Return the SVG path data through the points at pixel coordinates `xs`, `ys`."""
    return "M" + " ".join(f"{x:.4g} {y:.4g}" for x, y in zip(xs, ys))


@dataclass(frozen=True)
class HeatmapCell:
    text: str = ""
    color: str = ""
    opacity: float = 0  # from 0 to 1
    tooltip: str = ""


HeatmapRow = tuple[str | int, list[HeatmapCell]]


@dataclass(frozen=True)
class Heatmap:
    """A table of colored cells. A row or column heading is a name, or a cluster id."""

    column_headings: list[str | int]
    rows: list[HeatmapRow]
    is_compact: bool = False  # cells are squares without text


@dataclass(frozen=True)
class ColumnHistogram:
    """One column's histograms, of all rows and of a cluster's, as SVG paths in a box of 100 by 20."""

    name: str
    range_text: str
    overall_path: str
    cluster_path: str


@dataclass(frozen=True)
class Section:
    title: str
    caption: str = ""
    chart: Chart | None = None
    heatmap: Heatmap | None = None
    histograms: tuple[ColumnHistogram, ...] = ()
    sentences: Sequence[str] = ()
    table: Summary | None = None  # a column "cluster" holds cluster ids, and a list is a cell of phrases
    cluster: int | None = None
    is_wide: bool = False


@dataclass
class Report:
    title: str
    heading: str
    warning: str = ""
    sections: list[Section] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cluster_names: Mapping[int, str] = field(default_factory=dict)
