"""Gets, lists, deletes, exports and imports stored models. A `reference` is a model's id or name."""

from dataclasses import dataclass

import numpy as np

from covey.errors import Cancelled, DeadlineExceeded, InvalidArgument, Reason, ResourceExhausted
from covey_service.models.fitted_model import FittedModel, ModelMetadata
from covey_service.models.model_registry import ModelRegistry
from covey_service.models.resources import PageQuery, PersistenceOptions, ResourcePage
from covey_service.models.serialization import decode_model_file, encode_model_file
from covey_service.models.training_summary import validate_summary
from covey_service.operations.context import RequestContext
from covey_service.operations.limits import Limits
from covey_service.runtime.arrays import Array
from covey_service.runtime.validation import require

_IMPORT_BYTES_PER_FILE_BYTE = 5


@dataclass(frozen=True)
class NamedModel:
    model: FittedModel
    current_name: str  # empty if the model has no name, or its name has moved to another model


@dataclass(frozen=True)
class ImportModelCommand:
    file: Array
    persistence: PersistenceOptions


class ModelOperations:
    def __init__(self, models: ModelRegistry, limits: Limits) -> None:
        self._models, self._limits = models, limits

    def get_model(self, context: RequestContext, reference: str) -> NamedModel:
        model = self._load_for_response(context, reference)
        return NamedModel(model, self._models.get_current_name(context.namespace, model.metadata, reference))

    def list_models(self, context: RequestContext, request: PageQuery) -> ResourcePage[ModelMetadata]:
        return self._models.list_models(context.namespace, request)

    def delete_model(self, context: RequestContext, reference: str) -> None:
        self._models.delete_model(context.namespace, reference)

    def export_model(self, context: RequestContext, reference: str) -> bytes:
        return encode_model_file(self._load_for_response(context, reference))

    def import_model(self, context: RequestContext, command: ImportModelCommand) -> FittedModel:
        self._models.ensure_storable(context.namespace, command.persistence.name)
        file = command.file
        is_byte_vector = file.dtype == np.uint8 and file.ndim == 1
        require(is_byte_vector, "file must be a flat array of NUMBER_TYPE_UINT8", parameter="file")
        context.reservation.reserve_memory(_IMPORT_BYTES_PER_FILE_BYTE * len(file))
        model = decode_model_file(file.data)
        self._validate_model(context, model)
        return self._models.add_model(
            context.namespace, model, command.persistence, context.execution, context.job
        )

    def _load_for_response(self, context: RequestContext, reference: str) -> FittedModel:
        model = self._models.get_model(context.namespace, reference, context.reservation.reserve_memory)
        context.reservation.reserve_memory(model.memory_bytes)
        return model

    def _validate_model(self, context: RequestContext, model: FittedModel) -> None:
        """Reject a model that exceeds this server's limits, or whose arrays are inconsistent."""
        self._limits.check_column_count(model.encoding.width)
        self._limits.check_category_count(int(model.encoding.categories.max()))
        try:
            model.run_smoke_test(context.execution)
            validate_summary(model)
        except (InvalidArgument, ResourceExhausted, Cancelled, DeadlineExceeded):
            raise
        except Exception:  # an engine can raise anything for a state that no fit produces
            message = "invalid model: its arrays are inconsistent"
            raise InvalidArgument(message, reason=Reason.INVALID_MODEL) from None
