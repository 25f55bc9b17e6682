"""Keeps the stages of AutoCluster's hundreds of fits out of its own progress."""

from dataclasses import dataclass, field

from covey_service.runtime.execution import ExecutionContext


@dataclass
class _SilentContext(ExecutionContext):
    parent: ExecutionContext = field(kw_only=True)

    def raise_if_stopped(self) -> None:
        super().raise_if_stopped()
        self.parent.raise_if_stopped()


def silence_progress(execution: ExecutionContext) -> ExecutionContext:
    """Return a context with the limits and the cancellation of `execution`, whose progress nobody reads."""
    return _SilentContext(execution.thread_count, execution.memory_limit, parent=execution)
