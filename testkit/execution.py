"""Execution contexts that simulate remote workers and cancellation."""

import pickle
from dataclasses import dataclass, field

from covey_service.runtime.execution import ExecutionContext


def _copy_through_pickle(value):
    return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


@dataclass
class PicklingContext(ExecutionContext):
    """Serializes the arguments and results of `map_distributed`, as a Dask cluster does."""

    shared_values: list = field(default_factory=list)  # the `shared` argument of each call

    def map_distributed(self, function, shared, tasks):
        self.shared_values.append(shared)
        function, shared, tasks = _copy_through_pickle((function, shared, tasks))
        return [
            _copy_through_pickle(function(shared, task, ExecutionContext(thread_count=1))) for task in tasks
        ]


@dataclass
class CancelOnProgress(ExecutionContext):
    """Cancels itself after the first progress report of `stage`, or of any stage if `stage` is None."""

    stage: str | None = None

    def report_progress(self, stage, *counts, **named_counts):
        super().report_progress(stage, *counts, **named_counts)
        if self.stage in (None, stage):
            self.cancel()
