"""The calls that a model and a search result share."""

from collections.abc import Sequence

from covey.results.prediction import Prediction
from covey.results.protocols import Data, FilePath, PredictClient
from covey.results.rules import Rules
from covey.results.stored import ProgressCallback


class ModelCalls:
    """Passes a result to its client. Except for `save_report`, the result must have been stored."""

    id: str  # empty if the result was not stored
    _client: PredictClient

    def predict(
        self,
        data: Data,
        *,
        missing: str | None = None,
        outlier_scores: bool = False,
        drift: bool = False,
        output_path: str | None = None,
        progress: ProgressCallback = None,
        timeout: float | None = None,
    ) -> Prediction:
        """Assign the rows of `data` to this model's clusters; see `Client.predict`."""
        return self._client.predict(
            self,
            data,
            missing=missing,
            outlier_scores=outlier_scores,
            drift=drift,
            output_path=output_path,
            progress=progress,
            timeout=timeout,
        )

    def get_rules(self, *, cluster: int | None = None) -> Rules:
        """Return a short rule for each cluster, with its precision and recall on the training rows."""
        return self._client.get_rules(self, cluster=cluster)

    def to_sql(
        self,
        table_name: str,
        dialect: str = "duckdb",
        *,
        rules: bool = False,
        cluster_column: str = "cluster",
        columns: Sequence[str] | None = None,
        cluster: int | None = None,
    ) -> str:
        """Return a SELECT of the table's rows with their clusters; see `Client.to_sql`."""
        return self._client.to_sql(
            self,
            table_name,
            dialect,
            rules=rules,
            cluster_column=cluster_column,
            columns=columns,
            cluster=cluster,
        )

    def save_report(self, path: FilePath, data: Data | None = None) -> None:
        """Write the HTML report; see `Client.save_report`."""
        return self._client.save_report(self, path, data)
