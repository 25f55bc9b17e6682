"""The `--json` representation of the SDK's results. Every key is part of the public interface."""

import dataclasses
import json
from collections.abc import Callable

import numpy as np

import covey
from covey_service.cli.alternatives import list_alternative_flags

# A value that is costly to build is a function, which is called only if JSON is printed.
JsonFields = dict[str, object]


def encode_json(fields: JsonFields) -> str:
    """Return one line of ASCII. JSON has no NaN or infinity, so those become null."""
    from pydantic_core import to_jsonable_python  # only --json pays for this import

    return json.dumps(to_jsonable_python(fields, inf_nan_mode="null", fallback=_convert_value))


def _convert_value(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if callable(value):
        return value()
    raise TypeError(f"{type(value).__name__} has no JSON representation")


def _serialize_storage_state(resource: covey.ModelInfo | covey.Job) -> JsonFields:
    return {
        "damaged": resource.damaged,
        "created": resource.created and resource.created.isoformat(),
        "expires": resource.expires and resource.expires.isoformat(),
    }


def serialize_model_info(info: covey.ModelInfo) -> JsonFields:
    return {
        "id": info.id,
        "name": info.name,
        "kind": info.kind,
        "rows": info.rows,
        "clusters": info.clusters,
        **_serialize_storage_state(info),
    }


def serialize_job(job: covey.Job) -> JsonFields:
    return {
        "id": job.id,
        "kind": job.kind,
        "state": job.state,
        "progress": {
            "stage": job.progress.stage,
            "level": job.progress.level,
            "done": job.progress.done,
            "pending": job.progress.pending,
            "clusters": job.progress.clusters,
        },
        "attempts": job.attempts,
        "error": job.error,
        **_serialize_storage_state(job),
    }


def serialize_model(model: covey.Model) -> JsonFields:
    fields: JsonFields = {
        **serialize_model_info(model.info),
        "id": model.id or None,
        "features": model.features,
        "inertia": model.inertia,
        "iterations": model.iterations,
        "converged": model.converged,
        "log_likelihood": model.log_likelihood,
        "bic": model.bic,
        "aic": model.aic,
        "labels": model.labels,
        "centers": model.centers,
        "medoids": model.medoids,
        "linkage": model.linkage,
        "weights": model.weights,
        "covariances": model.covariances,
        "probabilities": model.probabilities,
        "outlier_scores": model.outlier_scores,
        "tree": model.tree and _serialize_tree(model.tree),
        "scale": model.scale,
        "missing": model.missing,
        "cluster_ids": model.cluster_ids,
        "cluster_names": model.cluster_names,
        "ignored_columns": model.ignored_columns,
        "has_structure": model.has_structure,
        "stability": model.stability,
        "cluster_stability": model.cluster_stability,
        "reasons": model.reasons,
        "sample_size": model.sample_size,
        "alternatives": [*map(_serialize_alternative, model.alternatives)],
        "changes": model.changes,
    }
    if profile := model.profile:
        fields["profile"] = lambda: _serialize_profile(model, profile, profile.traits)
    if extra := model.extra_profile:
        fields["extra_profile"] = lambda: _serialize_profile(model, extra, extra.list_traits)
    return fields


def _serialize_profile(
    model: covey.Model, profile: covey.Profile, get_traits: Callable[[int], list[covey.Trait]]
) -> list[JsonFields]:
    return [
        {
            "cluster": cluster,
            "rows": profile.sizes[cluster],
            "traits": [*map(_serialize_trait, get_traits(cluster))],
        }
        for cluster in model.cluster_ids
    ]


def _serialize_alternative(alternative: covey.Alternative) -> JsonFields:
    values = alternative.algorithm.get_values()
    return {
        "kind": alternative.algorithm.kind,
        "parameters": {name: value for name, value in values.items() if value is not None},
        "scale": alternative.scale,
        "missing": alternative.missing,
        "score": alternative.score,
        "clusters": alternative.clusters,
        "flags": list_alternative_flags(alternative),
    }


def _serialize_tree(tree: covey.Tree) -> JsonFields:
    return {
        "parents": tree.parents,
        "sizes": tree.sizes,
        "labels": tree.labels,
        "centers": tree.centers,
        "spreads": tree.spreads,
        "birth_distances": tree.birth_distances,
        "death_distances": tree.death_distances,
    }


def _serialize_trait(trait: covey.Trait) -> JsonFields:
    return {
        "column": trait.column,
        "category": trait.category,
        "inside": trait.inside,
        "overall": trait.overall,
        "effect": trait.effect,
    }


def serialize_prediction(prediction: covey.Prediction) -> JsonFields:
    return {
        "model_id": prediction.model_id,
        "labels": prediction.labels,
        "cluster_names": prediction.cluster_names,
        "distances": prediction.distances,
        "probabilities": prediction.probabilities,
        "strengths": prediction.strengths,
        "outlier_scores": prediction.outlier_scores,
        "memberships": lambda: prediction.memberships,
        "drift": None if prediction.drift is None else _serialize_drift(prediction.drift),
    }


def _serialize_drift(drift: covey.Drift) -> JsonFields:
    return {
        "detected": drift.detected,
        "columns": drift.columns,
        "cluster_shares_changed": drift.cluster_shares_changed,
        "findings": drift.findings,
    }


def serialize_rules(rules: covey.Rules) -> JsonFields:
    return {
        "row_count": rules.row_count,
        "rules": [dataclasses.asdict(rule) | {"text": str(rule)} for rule in rules],
    }


def serialize_evaluation(evaluation: covey.Evaluation) -> JsonFields:
    table = evaluation.contingency
    return {
        "undefined": evaluation.undefined,
        "noise_share": evaluation.noise_share,
        "row_silhouettes": evaluation.row_silhouettes,
        "scores": dict(evaluation),
        "cluster_silhouettes": evaluation.cluster_silhouettes,
        "contingency": table
        and {"clusters": table.clusters, "classes": table.classes, "counts": table.counts},
    }


def serialize_search(result: covey.SearchResult) -> JsonFields:
    return {
        "clusters": lambda: [*map(_serialize_subspace_cluster, result.clusters)],
        "scores": dict(result.scores),
        "undefined": result.scores.undefined,
        "complete": result.complete,
        "rows": result.rows,
        "column_names": result.column_names,
        "constant_columns": result.constant_columns,
        "correlated_columns": result.correlated_columns,
        "subspaces": result.subspaces,
        "depth": result.depth,
        "clusters_found": result.clusters_found,
        "reason": result.reason,
        "id": result.id or None,
    }


def _serialize_subspace_cluster(cluster: covey.SubspaceCluster) -> JsonFields:
    return {
        "columns": cluster.columns,
        "rows": cluster.rows,
        "strength": cluster.strength,
        "ranges": cluster.ranges,
        "names": cluster.names,
        "conditions": [
            {"name": condition.name, "bounds": condition.bounds, "categories": condition.categories}
            for condition in cluster.conditions
        ],
        "lift": cluster.lift,
        "stability": cluster.stability,
        "parent": cluster.parent,
    }


def serialize_sweep(sweep: covey.Sweep) -> JsonFields:
    return {
        "best_k": sweep.best_k,
        "criterion": sweep.criterion,
        "choices": sweep.choices,
        "has_structure": sweep.has_structure,
        "sampled_rows": sweep.sampled_rows,
        "scores": {k: dict(scores) for k, scores in sweep.scores.items()},
        "trials": [
            {"k": trial.k, "clusters": trial.clusters, "scores": dict(trial.scores), "skipped": trial.skipped}
            for trial in sweep.trials
        ],
    }
