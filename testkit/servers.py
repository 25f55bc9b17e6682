"""Real server processes on loopback."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import covey

COVEY_EXECUTABLE = str(Path(sys.executable).with_name("covey"))
READY_SECONDS = 280  # the first start compiles every kernel


def wait_until(condition, seconds=30):
    """Poll `condition` for up to `seconds`, and return its first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was not met within {seconds} s"
        time.sleep(0.05)
    return value


class ServerProcess:
    """`covey serve` on free ports, with its log and by default its store in `directory`."""

    def __init__(self, directory, *flags, store=None, env=None, wait=True, **process_options):
        directory.mkdir(parents=True, exist_ok=True)
        self.store = store or directory / "store"
        self.log = directory / f"server-{time.time_ns()}.log"
        command = [COVEY_EXECUTABLE, "serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--store", str(self.store), *map(str, flags)],
                stderr=log,
                env=os.environ | {"COVEY_SHUTDOWN_DELAY_SECONDS": "0"} | (env or {}),
                **process_options,
            )
        try:
            listening = self.wait_for_event("listening")
            self.address = f"127.0.0.1:{listening['port']}"
            self.http = f"http://127.0.0.1:{listening['metrics_port']}"
            if wait:
                self.wait_for_event("ready")
        except BaseException:
            self.kill()
            raise

    def read_events(self):
        lines = self.log.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def wait_for_event(self, name):
        def find_event():
            running = self.process.poll() is None
            event = next((event for event in self.read_events() if event["event"] == name), None)
            assert event or running, self.log.read_text()
            return event

        return wait_until(find_event, READY_SECONDS)

    def create_client(self, **options):
        return covey.Client(self.address, **options)

    def get_metric(self, name, **labels):
        """The sum of the samples of that name that have these labels."""
        with urllib.request.urlopen(f"{self.http}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
