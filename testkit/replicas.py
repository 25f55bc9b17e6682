"""Two replicas on one store, a bounded Predict load, and the operations that must not fail its calls."""

import itertools
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import trustme

import covey
from testkit.minio import find_free_port
from testkit.samples import make_three_blobs
from testkit.servers import ServerProcess, wait_until

MODEL_NAME = "segments"
VALUES, _ = make_three_blobs()
_MAX_LOAD_SECONDS = 600


class ReplicaSet:
    """Two servers on fixed ports. `address` names both, for a round-robin client."""

    def __init__(self, directory, store, env, *flags):
        self._directory, self._store, self._env, self._flags = directory, store, env, flags
        self.servers = []
        try:
            for _ in range(2):
                self.servers.append(self._start_server(f"127.0.0.1:{find_free_port()}"))
            for server in self.servers:
                server.wait_for_event("ready")
        except BaseException:
            self.__exit__()
            raise
        self.address = "ipv4:" + ",".join(server.address for server in self.servers)

    def _start_server(self, address):
        flags = ("--listen", address, *self._flags)
        return ServerProcess(self._directory, *flags, store=self._store, env=self._env, wait=False)

    def restart_each(self):
        """Replace each replica in turn, once the previous replacement is ready and receives calls."""
        for index, server in enumerate(self.servers):
            server.process.terminate()
            assert server.process.wait(60) == 0
            self.servers[index] = replacement = self._start_server(server.address)
            replacement.wait_for_event("ready")
            wait_until(
                lambda server=replacement: server.get_metric("covey_namespace_calls_total", status="OK")
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.kill()


class PredictLoad:
    """Calls `predict_row(index)` from `thread_count` threads, and expects `labels[index]`."""

    def __init__(self, predict_row, labels, thread_count, pause_seconds=0.0):
        self._predict_row, self._labels, self._pause_seconds = predict_row, labels, pause_seconds
        self._stopped = threading.Event()
        self._threads = [threading.Thread(target=self._run_calls) for _ in range(thread_count)]
        self._outcomes = []  # "OK", or a failure's description

    def _run_calls(self):
        deadline = time.monotonic() + _MAX_LOAD_SECONDS
        for index in itertools.cycle(range(len(self._labels))):
            if self._stopped.wait(self._pause_seconds) or time.monotonic() > deadline:
                return
            try:
                is_correct = self._predict_row(index) == self._labels[index]
                self._outcomes.append("OK" if is_correct else "wrong label")
            except Exception as error:
                self._outcomes.append(repr(error)[:200])

    @property
    def call_count(self):
        return len(self._outcomes)

    def count_failures(self):
        return Counter(outcome for outcome in self._outcomes if outcome != "OK")

    def wait_for_calls(self, call_count):
        """Block until `call_count` more calls have ended."""
        expected_count = self.call_count + call_count
        wait_until(lambda: self.call_count >= expected_count, 60)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()


def fit_named_model(client):
    """Store `MODEL_NAME`, and return the label of each row of `VALUES`."""
    return client.fit(VALUES, covey.KMeans(3), name=MODEL_NAME).labels


def predict_row(client, index):
    return client.predict(MODEL_NAME, VALUES[index : index + 1], timeout=30).labels[0]


class RotatedCredentials:
    """The files of mutual TLS and of a token in `directory`. `flags` configures a server to use them."""

    def __init__(self, directory):
        self._directory = directory
        self._authority, self.token = trustme.CA(), "first-0123456789abcdef"
        self._write_authorities(self._authority)
        self._write_certificates()
        self._write_tokens(self.token)
        self.tls = covey.Tls(directory / "ca.pem", directory / "client.pem", directory / "client.key")
        self.flags = (
            *("--tls-certificate", directory / "server.pem", "--tls-key", directory / "server.key"),
            *("--tls-client-ca", directory / "ca.pem", "--credentials", directory / "credentials.toml"),
            *("--connection-seconds", 1),  # so that every step meets new handshakes
        )

    def _write_authorities(self, *authorities):
        pem = b"".join(authority.cert_pem.bytes() for authority in authorities)
        (self._directory / "ca.pem").write_bytes(pem)

    def _write_certificates(self):
        for name in ("server", "client"):
            certificate = self._authority.issue_cert("127.0.0.1")
            certificate.cert_chain_pems[0].write_to_path(self._directory / f"{name}.pem")
            certificate.private_key_pem.write_to_path(self._directory / f"{name}.key")

    def _write_tokens(self, *tokens):
        entries = [f'[[credential]]\ntoken = "{token}"\nnamespace = "red"\n' for token in tokens]
        (self._directory / "credentials.toml").write_text("".join(entries))

    def rotate_all(self, servers, on_new_token):
        """Replace the authority, both certificates and the token, with an overlap as an operator would."""
        old_authority, old_token = self._authority, self.token
        self._authority, self.token = trustme.CA(), "second-0123456789abcdef"
        with _wait_for_reloads(servers, 2):
            self._write_authorities(old_authority, self._authority)
            self._write_tokens(old_token, self.token)
        on_new_token()
        with _wait_for_reloads(servers, 1):
            self._write_certificates()
        with _wait_for_reloads(servers, 2):
            self._write_authorities(self._authority)
            self._write_tokens(self.token)


@contextmanager
def _wait_for_reloads(servers, reload_count):
    def count_reloads():
        return min(sum(event["event"] == "reloaded" for event in server.read_events()) for server in servers)

    expected_count = count_reloads() + reload_count
    yield
    wait_until(lambda: count_reloads() >= expected_count)


def run_rotation_under_load(servers, credentials, thread_count):
    """Rotate `credentials` while `thread_count` threads call `servers`. Return the finished `PredictLoad`."""
    with ExitStack() as stack:
        clients = []

        def connect_clients():
            options = {"token": credentials.token, "tls": credentials.tls}
            clients[:] = [stack.enter_context(server.create_client(**options)) for server in servers]

        connect_clients()
        labels = fit_named_model(clients[0])
        with PredictLoad(lambda index: predict_row(clients[index % 2], index), labels, thread_count) as load:
            load.wait_for_calls(200)
            credentials.rotate_all(servers, connect_clients)
            time.sleep(1.5)  # every connection is replaced once more
            load.wait_for_calls(200)
    return load
