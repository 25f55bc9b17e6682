"""The SDK for asyncio."""

import contextvars
import functools
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, Self, TypeVar, cast

from prometheus_client import REGISTRY, CollectorRegistry

from covey.base_client import DEFAULT_ADDRESS, current_cancellation
from covey.client import Client
from covey.predict_session import AsyncPredictSession
from covey.results.model import ModelClient
from covey.results.protocols import ModelReference
from covey.transport.methods import CancellationToken
from covey.transport.tls import Tls

P = ParamSpec("P")
T = TypeVar("T")

_MAX_CONCURRENT_CALLS = 64


def _make_async(
    call: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[object, object, T]]:
    @functools.wraps(call)
    async def call_in_thread(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        import asyncio  # lazily, so that a synchronous program does not import it

        loop, token, context = asyncio.get_running_loop(), CancellationToken(), contextvars.copy_context()
        context.run(current_cancellation.set, token)
        for name in ("progress", "on_provisional"):
            if callable(callback := options.get(name)):
                options[name] = functools.partial(loop.call_soon_threadsafe, callback)
        try:
            work = functools.partial(call, self._client, *arguments, **options)
            return await loop.run_in_executor(self._executor, lambda: context.run(work))
        except asyncio.CancelledError:
            token.cancel()
            raise

    return call_in_thread


class AsyncClient:
    """`Client`'s calls as coroutines, as are the `predict`, `cut` and `update` of its results.

    Each call runs `Client`'s own code in a thread, so converting a large table does not block the event
    loop. Callbacks run on the loop, and cancelling a task cancels its work.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        allow_plaintext_token: bool = False,
        timeout: float | None = None,
        retries: int = 5,
        registry: CollectorRegistry = REGISTRY,
    ) -> None:
        """Connect to a server, with the parameters of `Client`."""
        self._wrap_client(
            Client(
                address,
                token=token,
                tls=tls,
                allow_plaintext_token=allow_plaintext_token,
                timeout=timeout,
                retries=retries,
                registry=registry,
            )
        )

    @classmethod
    def local(
        cls,
        *,
        store: str | os.PathLike[str] | None = None,
        keep_versions: int | None = None,
        timeout: float | None = None,
        registry: CollectorRegistry = REGISTRY,
    ) -> Self:
        """Run in this process, like `Client.local`."""
        client = cls.__new__(cls)
        client._wrap_client(
            Client.local(store=store, keep_versions=keep_versions, timeout=timeout, registry=registry)
        )
        return client

    def _wrap_client(self, client: Client) -> None:
        client._result_client = cast(ModelClient, self)  # the results' methods then return coroutines
        self._client = client
        self._executor = ThreadPoolExecutor(_MAX_CONCURRENT_CALLS, thread_name_prefix="covey-call")

    async def close(self) -> None:
        import asyncio

        await asyncio.to_thread(self._client.close)
        self._executor.shutdown(wait=False, cancel_futures=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def open_predict_session(
        self,
        model: ModelReference,
        *,
        missing: str | None = None,
        outlier_scores: bool = False,
        timeout: float | None = None,
    ) -> AsyncPredictSession:
        """Like `Client.open_predict_session`. It sends nothing, so it is not a coroutine."""
        return AsyncPredictSession(
            self._client.open_predict_session(
                model, missing=missing, outlier_scores=outlier_scores, timeout=timeout
            )
        )

    fit = _make_async(Client.fit)
    predict = _make_async(Client.predict)
    get_typical_rows = _make_async(Client.get_typical_rows)
    get_rules = _make_async(Client.get_rules)
    to_sql = _make_async(Client.to_sql)
    save_report = _make_async(Client.save_report)
    cut = _make_async(Client.cut)
    update = _make_async(Client.update)
    refit = _make_async(Client.refit)
    evaluate = _make_async(Client.evaluate)
    evaluate_subspaces = _make_async(Client.evaluate_subspaces)
    search_subspaces = _make_async(Client.search_subspaces)
    sweep = _make_async(Client.sweep)
    select_k = _make_async(Client.select_k)
    get_model = _make_async(Client.get_model)
    list_models = _make_async(Client.list_models)
    delete_model = _make_async(Client.delete_model)
    list_versions = _make_async(Client.list_versions)
    set_alias = _make_async(Client.set_alias)
    rename_clusters = _make_async(Client.rename_clusters)
    export_model = _make_async(Client.export_model)
    import_model = _make_async(Client.import_model)
    upload = _make_async(Client.upload)
    list_datasets = _make_async(Client.list_datasets)
    delete_dataset = _make_async(Client.delete_dataset)
    start_fit = _make_async(Client.start_fit)
    start_search = _make_async(Client.start_search)
    start_sweep = _make_async(Client.start_sweep)
    start_select_k = _make_async(Client.start_select_k)
    get_job = _make_async(Client.get_job)
    list_jobs = _make_async(Client.list_jobs)
    watch_job = _make_async(Client.watch_job)
    job_result = _make_async(Client.job_result)
    cancel_job = _make_async(Client.cancel_job)
    delete_job = _make_async(Client.delete_job)
