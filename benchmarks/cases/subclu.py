"""SUBCLU beside Debian's ELKI, by ELKI's own timer.

ELKI splits a candidate by the clusters of one parent and so loses some rows. It is a peer for time: Covey's
answer is checked against scikit-learn's DBSCAN, and ELKI's only for having found the same subspaces.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.case import Case, SelfTimedResult, Workload

_ELKI = ["java", "-cp", "/usr/share/java/elki.jar", "de.lmu.ifi.dbs.elki.application.KDDCLIApplication"]


def make_planted_table(rows=5000, columns=10, subspaces=((0, 1, 2), (3, 4, 5, 6), (5, 6, 7, 8, 9)), seed=0):
    """Uniform noise. In each subspace, a fifth of the rows is a Gaussian of deviation 0.01."""
    random = np.random.default_rng(seed)
    data, size = random.random((rows, columns)), rows // 5
    for index, subspace in enumerate(subspaces):
        center = random.uniform(0.2, 0.8, len(subspace))
        data[index * size : (index + 1) * size, subspace] = random.normal(center, 0.01, (size, len(subspace)))
    return data


def create_workload(eps, min_points):
    def run_covey(client, data):
        import covey

        found = client.search_subspaces(data, covey.Subclu(eps=eps, min_points=min_points), redundant=True)
        assert found.complete
        return [(cluster.columns, cluster.rows) for cluster in found.clusters]

    def run_elki(data):
        with tempfile.TemporaryDirectory() as directory:
            np.savetxt(Path(directory, "data.txt"), data, "%.15f")  # ELKI cannot parse more digits
            options = (
                "-dbc.in data.txt -algorithm clustering.subspace.SUBCLU -time "
                f"-evaluator NoAutomaticEvaluation -subclu.epsilon {eps} -subclu.minpts {min_points}"
            )
            output = subprocess.run(
                [*_ELKI, *options.split()], cwd=directory, capture_output=True, text=True, check=True
            ).stdout
        listed = re.findall(r"Dimensions: \[([\d, ]+)\]", output)
        subspaces = {tuple(int(number) - 1 for number in columns.split(",")) for columns in listed}
        return SelfTimedResult(subspaces, int(re.search(r"SUBCLU\.runtime: (\d+) ms", output)[1]) / 1000)

    def check_result(data, clusters, peer_subspaces):
        from sklearn.cluster import DBSCAN

        assert {columns for columns, _ in clusters} == peer_subspaces
        for subspace in peer_subspaces:
            expected = DBSCAN(eps, min_samples=min_points, algorithm="kd_tree").fit(data[:, subspace]).labels_
            found = [rows for columns, rows in clusters if columns == subspace]
            assert len(found) == expected.max() + 1
            assert np.array_equal(np.sort(np.concatenate(found)), np.flatnonzero(expected >= 0))

    return Workload(run_covey, {"ELKI": run_elki}, check_result)


CASES = [Case("subclu/5k-10/f64", create_workload(0.02, 50), make_planted_table, 200)]
