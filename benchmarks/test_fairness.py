"""The benchmarks refuse mismatched instruction sets, and the k-means check rejects a wrong answer."""

import numpy as np
import pytest

from benchmarks import __main__ as runner
from benchmarks import instruction_sets
from benchmarks.cases import kmeans_given
from testkit.embeddings import make_embeddings


def test_refuses_a_blas_kernel_of_another_instruction_set(monkeypatch, capsys):
    monkeypatch.setattr(instruction_sets, "get_covey_instruction_set", lambda: "AVX-512")
    assert instruction_sets.find_mismatched_kernels(["SkylakeX", "Haswell", "Zen"]) == ["Haswell", "Zen"]
    monkeypatch.setattr(runner, "get_blas_kernels", lambda: ("Haswell",))
    monkeypatch.setattr("sys.argv", ["benchmarks", "kmeans-small"])
    with pytest.raises(SystemExit):
        runner.main()
    assert "AVX2 (Haswell); unset OPENBLAS_CORETYPE" in capsys.readouterr().err


@pytest.mark.parametrize("is_same_iteration", [True, False])
def test_kmeans_check_rejects_partly_shuffled_labels(is_same_iteration):
    values = make_embeddings(600, 200, 5)
    workload = kmeans_given.create_workload(kmeans_given.Job(5, 25, float32_agreement=0.5), 200)
    peer = workload.peers["scikit-learn, Lloyd"](values)._replace(is_same_iteration=is_same_iteration)
    workload.check(values, peer.labels, peer)
    with pytest.raises(AssertionError):
        workload.check(values, np.r_[np.roll(peer.labels[:90], 1), peer.labels[90:]], peer)
