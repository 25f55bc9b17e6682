"""The definition of a benchmark case."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SelfTimedResult:
    """The answer of a peer that is timed by its own clock, so that starting Java does not count."""

    answer: Any
    seconds: float


@dataclass(frozen=True)
class Workload:
    """One computation as Covey and its peers do it. Each runs in its own process, with its own imports."""

    covey: Callable[[Any, Any], Any]  # (client, data) -> answer, in plain arrays and numbers
    peers: Mapping[str, Callable[[Any], Any]]  # data -> answer
    check: Callable[[Any, Any, Any], None]  # (data, Covey's answer, a peer's): asserts that they agree


@dataclass(frozen=True)
class Case:
    """One row of the results table."""

    name: str  # "kmeans-given/200k-32/f32": any prefix selects it
    workload: Workload
    data: Callable[[], Any]
    target: float  # the fastest peer's time over Covey's
