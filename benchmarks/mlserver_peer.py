"""MLServer's rate of one-row gRPC predictions with a scikit-learn model, printed in calls a second.

MLServer needs an older protobuf, so `benchmarks.predict_rate` runs this file in another environment.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import joblib
import numpy as np
from mlserver.grpc import dataplane_pb2, dataplane_pb2_grpc
from sklearn.cluster import KMeans

_SAMPLE_SECONDS = 2


def write_repository(directory, model):
    """Return the gRPC port. The server runs without worker processes, logs or metrics, which is fastest."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = {"grpc_port": first.getsockname()[1], "http_port": second.getsockname()[1]}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, "metrics_endpoint": None, **ports}
    (directory / "settings.json").write_text(json.dumps(settings))
    joblib.dump(model, directory / "model.joblib")
    model_settings = {"name": "bench", "implementation": "mlserver_sklearn.SKLearnModel"}
    (directory / "model-settings.json").write_text(json.dumps(model_settings))
    return ports["grpc_port"]


def measure_rates(stub, row, expected_label):
    def predict_row():
        tensor = {
            "name": "rows",
            "datatype": "FP64",
            "shape": row.shape,
            "contents": {"fp64_contents": row[0]},
        }
        request = dataplane_pb2.ModelInferRequest(model_name="bench", inputs=[tensor])
        assert stub.ModelInfer(request, timeout=10).outputs[0].contents.int_contents[0] == expected_label

    def count_calls(deadline):
        call_count = 0
        while time.perf_counter() < deadline:
            predict_row()
            call_count += 1
        return call_count

    predict_row()
    for thread_count in (1, 8):
        with ThreadPoolExecutor(thread_count) as pool:
            deadlines = [time.perf_counter() + _SAMPLE_SECONDS] * thread_count
            yield sum(pool.map(count_calls, deadlines)) / _SAMPLE_SECONDS


def main():
    values = np.random.default_rng(0).normal(size=(10_000, 10))
    model = KMeans(8, random_state=0).fit(values)
    with tempfile.TemporaryDirectory() as directory:
        port = write_repository(Path(directory), model)
        command = [Path(sys.executable).with_name("mlserver"), "start", directory]
        with (
            subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server,
            grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
        ):
            try:
                stub = dataplane_pb2_grpc.GRPCInferenceServiceStub(channel)
                grpc.channel_ready_future(channel).result(120)
                time.sleep(3)  # the model loads after the port opens
                print(*measure_rates(stub, values[:1], model.labels_[0]))
            finally:
                server.kill()


if __name__ == "__main__":
    main()
