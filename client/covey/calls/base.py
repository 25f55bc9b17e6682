"""What the groups of calls share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

from google.protobuf.message import Message

from covey.base_client import BaseClient
from covey.errors import FailedPrecondition
from covey.results.model import Model, ModelClient, ReducedModel
from covey.results.plot_sample import PlotSample
from covey.results.protocols import ModelReference
from covey.results.search import SearchResult
from covey.results.stored import Dataset, Job, ModelInfo
from covey.transport.envelope import Envelope
from covey.transport.fields import set_fields
from covey.transport.methods import DynamicMessage

DEFAULT_SCORE_SAMPLE = 10_000  # rows


class ServiceCalls(BaseClient, ABC):
    @cached_property
    @abstractmethod
    def _result_client(self) -> ModelClient:
        """The client that a result's methods call."""

    @abstractmethod
    def _reduce_model(self, model: Model) -> ReducedModel: ...

    def _send_unary(self, message: Message, **fields: object) -> Envelope[DynamicMessage]:
        """Set the `fields` of a request that has no table, and return its one response."""
        request = Envelope(message)
        set_fields(request, message, **fields)
        return self._send_request(request)[-1]

    def _iter_pages(
        self, request_type: type[Message], page_size: int | None, **fields: object
    ) -> Iterator[DynamicMessage]:
        page_token = None
        while page_token != "":
            page = self._send_unary(
                request_type(), page_size=page_size, page_token=page_token, **fields
            ).message
            yield page
            page_token = page.next_page_token

    def _create_model(
        self, response: Envelope[DynamicMessage], plot_sample: PlotSample | None = None
    ) -> Model:
        return Model(
            response.wrap_submessage(response.message.model),
            self._result_client,
            self._reduce_model,
            plot_sample,
        )


def get_resource_id(resource: Dataset | Job | str) -> str:
    return resource if isinstance(resource, str) else resource.id


def get_model_reference(model: ModelReference) -> str:
    """Return the id or name by which the service knows a model or a stored search."""
    if isinstance(model, str):
        return model
    if isinstance(model, Model | ModelInfo | SearchResult) and model.id:
        return model.id
    raise FailedPrecondition("expected a stored model, or its id or name; store=True keeps a fit or search")
