"""Generates the partitions that the consensus compares: several algorithms, scalings and values of k."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.typed_columns import is_binary
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.mixture import GaussianMixtureEngine
from covey_service.engines.spectral import SpectralEngine
from covey_service.runtime.arrays import Features, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.autocluster.configuration import Configuration, encode_sample
from covey_service.selection.autocluster.progress import silence_progress
from covey_service.selection.autocluster.sample import Sample
from covey_service.selection.projection import project_on_principal_axes
from covey_service.selection.separation import has_common_unit

MAX_MODELED_K = 100  # beyond this, only k-means is tried
_MAX_MIXTURE_FEATURES, _PRINCIPAL_AXIS_COUNT = 32, 20
_MIXTURE_ITERATIONS, _MIXED_RESTARTS = 30, 5
_REGULARIZATION = 0.01
_MIN_SPECTRAL_ROWS = 40  # twice the neighbor count


@dataclass(frozen=True)
class Candidate:
    configuration: Configuration
    k: int
    labels: Ints
    is_voter: bool = True
    is_eligible: bool = True  # False if no model gives these labels, or they depend on arbitrary units


@dataclass(frozen=True)
class ScaledSample:
    scale: str
    features: Features
    is_eligible: bool


def _is_code(column: Floats) -> bool:
    """Whether `column` has two or three values, none of which is nearly the only one."""
    counts = np.unique_counts(column).counts
    return len(counts) <= 3 and bool(counts.max() < 0.9 * len(column))


class CandidateGenerator:
    """Fits candidates on `sample`, under `scale` or else under each scaling that suits the columns."""

    def __init__(
        self, sample: Sample, scale: str | None, missing: str, seed: int, execution: ExecutionContext
    ) -> None:
        self.scale, self.missing, self.seed, self.execution = scale, missing, seed, execution
        self._sample, self._silent_execution = sample, silence_progress(execution)
        self.row_count, self.column_count = sample.table.values.shape
        encoding, unscaled = encode_sample(sample, "none", missing, False, execution)
        has_categories = encoding.is_one_hot
        flag_count = sum(map(is_binary, unscaled.values.T))
        is_narrow = encoding.width <= 4 * _MAX_MIXTURE_FEATURES
        self.is_discrete = has_categories or (is_narrow and 2 * flag_count > encoding.width)
        self.has_common_unit = not has_categories and has_common_unit(unscaled.values)
        scales = ["auto", "minmax", "standard"] + ([] if has_categories else ["none"])
        if not self.is_discrete and any(map(_is_code, unscaled.values.T)):
            scales.remove("minmax")  # it gives a code several times the variance of a measurement
        if self.has_common_unit:
            scales.insert(0, scales.pop())
        self.scaled_samples: list[ScaledSample] = []
        for name in [scale] if scale else scales:
            features = self.encode_features(name)
            if not any(
                np.array_equal(features.values, other.features.values) for other in self.scaled_samples
            ):
                is_eligible = name != "none" or name == scale or self.has_common_unit
                self.scaled_samples.append(ScaledSample(name, features, is_eligible))
        self.distinct_count = min(
            len(np.unique(scaled.features.values, axis=0)) for scaled in self.scaled_samples
        )

    def encode_features(self, scale: str, accepts_categories: bool = False) -> Features:
        return encode_sample(self._sample, scale, self.missing, accepts_categories, self._silent_execution)[
            1
        ].features

    def generate_candidates(self, ks: Sequence[int], covariances: Sequence[str]) -> list[Candidate]:
        """Fit each of `ks`, which do not exceed `distinct_count`. `covariances` are the mixtures' types."""
        tasks = [self._iter_spectral(scaled, ks) for scaled in self.scaled_samples]
        tasks += [self._iter_gaussian(scaled, ks, covariances) for scaled in self.scaled_samples]
        if self.is_discrete:  # a latent class model changes with a logarithm, but not with a linear scaling
            scales = [scaled.scale for scaled in self.scaled_samples[:2]]
            tasks += [
                self._iter_latent_classes(scale, k) for scale in scales for k in ks if k <= MAX_MODELED_K
            ]
        done_counts = itertools.count()

        def run_task(task: Iterator[Candidate]) -> list[Candidate]:
            done_count = next(done_counts)
            self.execution.report_progress("comparing candidates", done_count, len(tasks) - done_count)
            return list(task)

        return [candidate for group in self.execution.map_tasks(run_task, tasks) for candidate in group]

    def iter_parametric_candidates(self, k: int) -> Iterator[Candidate]:
        """Yield k-means and a Gaussian mixture under each scaling."""
        for scaled in self.scaled_samples:
            yield from self._iter_gaussian(scaled, [k], ["full"])

    def _create_configuration(self, kind: str, scale: str, **parameters: int | float | str) -> Configuration:
        return Configuration(kind, {**parameters, "seed": self.seed}, scale, self.missing)

    def _iter_spectral(self, scaled: ScaledSample, ks: Sequence[int]) -> Iterator[Candidate]:
        ks = [k for k in ks if k <= MAX_MODELED_K]
        if ks and self.distinct_count >= _MIN_SPECTRAL_ROWS:
            engine = SpectralEngine(max(ks), seed=self.seed)
            for k, labels in zip(ks, engine.compute_labelings(scaled.features, ks, self._silent_execution)):
                yield Candidate(
                    self._create_configuration("spectral", scaled.scale, k=k),
                    k,
                    labels,
                    True,
                    scaled.is_eligible,
                )

    def _iter_gaussian(
        self, scaled: ScaledSample, ks: Sequence[int], covariances: Sequence[str]
    ) -> Iterator[Candidate]:
        """Yield k-means, and the mixtures that start from it. k-means votes only where no mixture can."""
        features = projected = scaled.features
        if features.values.shape[1] > _MAX_MIXTURE_FEATURES and not self.is_discrete:
            projected = Features.from_numeric(
                project_on_principal_axes(features.values, _PRINCIPAL_AXIS_COUNT)
            )
        for k in ks:
            labels, candidates = (
                KMeansEngine(k, seed=self.seed).fit(features, self._silent_execution).labels,
                [],
            )
            for covariance in () if self.is_discrete or k > MAX_MODELED_K else covariances:
                configuration = self._create_configuration(
                    "gaussian_mixture",
                    scaled.scale,
                    k=k,
                    covariance=covariance,
                    regularization=_REGULARIZATION,
                    max_iterations=_MIXTURE_ITERATIONS,
                    restarts=1,
                )
                engine = configuration.create_engine()
                assert isinstance(engine, GaussianMixtureEngine)
                with suppress(InvalidArgument):  # a singular covariance
                    result = engine.fit_from_labels(projected, labels, self._silent_execution)
                    # The mixture itself hardly depends on the units, so every scaling is eligible.
                    candidates.append(Candidate(configuration, k, result.labels, True, projected is features))
            configuration = self._create_configuration("kmeans", scaled.scale, k=k)
            yield Candidate(configuration, k, labels, not candidates, scaled.is_eligible)
            yield from candidates

    def _iter_latent_classes(self, scale: str, k: int) -> Iterator[Candidate]:
        configuration = self._create_configuration("mixed_mixture", scale, k=k, restarts=_MIXED_RESTARTS)
        features = self.encode_features(scale, accepts_categories=True)
        yield Candidate(
            configuration, k, configuration.create_engine().fit(features, self._silent_execution).labels
        )
