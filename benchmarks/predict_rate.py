"""python -m benchmarks.predict_rate [PYTHON]: one-row Predicts a second, unary and on a session.

PYTHON is an interpreter with mlserver and mlserver-sklearn, whose rate is then the baseline.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import covey
from benchmarks.serving import print_row
from testkit.generators import make_blobs
from testkit.servers import ServerProcess

_SAMPLE_SECONDS = 2


def measure_rate(predict_each, row, expected_label):
    """`predict_each` maps an iterable of tables to their predictions."""
    start_time, call_count = time.perf_counter(), 0
    rows = itertools.takewhile(
        lambda _: time.perf_counter() < start_time + _SAMPLE_SECONDS, itertools.repeat(row)
    )
    for prediction in predict_each(rows):
        assert prediction.labels[0] == expected_label
        call_count += 1
    return call_count / (time.perf_counter() - start_time)


def measure_covey(directory):
    values = make_blobs(10_000, 10, 8)
    with (
        ServerProcess(directory) as server,
        server.create_client() as client,
        client.open_predict_session("bench") as session,
    ):
        model = client.fit(values, covey.KMeans(8), name="bench")
        modes = (
            lambda rows: (client.predict("bench", row) for row in rows),
            lambda rows: map(session.predict, rows),
            session.predict_each,
        )
        return [measure_rate(predict_each, values[:1], model.labels[0]) for predict_each in modes]


def main():
    with tempfile.TemporaryDirectory() as directory:
        unary, sequential, pipelined = measure_covey(Path(directory))
    peer, serial_rate, best_rate, targets = "unary", unary, unary, (None, None)
    if len(sys.argv) > 1:
        # -P keeps this directory's modules from shadowing those that MLServer imports.
        output = subprocess.check_output([sys.argv[1], "-P", Path(__file__).with_name("mlserver_peer.py")])
        serial_rate, concurrent_rate = map(float, output.split())
        peer, best_rate, targets = "MLServer", max(serial_rate, concurrent_rate), (2, 5)
    print("| One-row Predict | Calls a second | Beside | Ratio | Target |\n" + "|---" * 5 + "|")
    for description, rate, baseline, target in (
        ("Unary, one at a time", unary, serial_rate, targets[0]),
        ("Session, one at a time", sequential, serial_rate, None),
        ("Session, pipelined", pipelined, best_rate, targets[1]),
    ):
        print_row(
            description, f"{rate:,.0f}", f"{peer}, {baseline:,.0f}", rate / baseline, target, at_least=True
        )


if __name__ == "__main__":
    main()
