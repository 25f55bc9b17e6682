"""The soak's scenarios pass on a sound server, and its checks can fail."""

import numpy as np
import pytest

from benchmarks import soak
from benchmarks.soak_scenarios import SCENARIOS, Scenario, SoakState
from testkit.servers import ServerProcess


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("server")) as process:
        yield process


@pytest.fixture
def state(server):
    with server.create_client() as client:
        state = SoakState(client)
        yield state
        for model in state.get_model_ids():
            client.delete_model(model)


def test_every_scenario_passes_with_its_declared_call_count(server, state):
    def count_served_calls():
        return server.get_metric("covey_server_latency_seconds_count")

    before = count_served_calls()
    assert soak.run_load(server, state, SCENARIOS)[0] == []
    # A call whose deadline passes on the way is never served.
    assert count_served_calls() - before == pytest.approx(
        sum(scenario.calls for scenario in SCENARIOS), abs=2
    )


def test_a_wrong_answer_and_a_missing_error_are_failures(server, state):
    def expect_missing_error(*_):
        with pytest.raises(KeyError):
            pass

    for model in state.models:
        model.labels = model.labels + 1
    failures, _ = soak.run_load(server, state, [SCENARIOS[0], Scenario(expect_missing_error, 1, 0)])
    assert len(failures) == 2


@pytest.mark.parametrize(("leak", "is_flat"), [(0, True), (60, False)])
def test_memory_may_rise_at_first_but_not_go_on_rising(leak, is_flat):
    fractions = np.linspace(0, 1, 200)
    sizes = 300 + 200 * np.minimum(fractions, 0.3) + leak * fractions
    assert (soak.check_memory_growth(np.column_stack([fractions, sizes])) == []) == is_flat
