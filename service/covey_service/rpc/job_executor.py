"""Runs a job's stored request through the route of the equivalent direct call."""

from collections.abc import Callable, Mapping

from covey.transport.methods import get_algorithm_label
from covey_service.operations.context import RequestContext, Reservation
from covey_service.rpc.routes import Route
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import AdmissionController
from covey_service.scheduling.background import ResponseCallback
from covey_service.scheduling.job_repository import JobRepository

_METHOD_NAMES = {"fit": "Fit", "search": "SearchSubspaces", "sweep": "Sweep"}  # by `StartJobRequest` field


class JobExecutor:
    def __init__(
        self,
        routes: Mapping[str, Route],
        admission: AdmissionController,
        on_success: Callable[[RequestContext], None],
    ) -> None:
        self._routes, self._admission, self._on_success = routes, admission, on_success

    def execute_job(self, job: JobRepository, execution: ExecutionContext, emit: ResponseCallback) -> None:
        """Run one attempt at `job`, and pass every response to `emit`."""
        with Reservation(self._admission, job.namespace) as reservation:
            reservation.reserve_memory(2 * job.get_file_size("request"))
            request = job.read_request()
            field_name = request.message.WhichOneof("work")
            assert field_name is not None
            work = getattr(request.message, field_name)
            context = RequestContext(job.namespace, execution, reservation, job, get_algorithm_label(work))
            emit(self._routes[_METHOD_NAMES[field_name]](context, request.wrap_submessage(work), emit))
        self._on_success(context)
