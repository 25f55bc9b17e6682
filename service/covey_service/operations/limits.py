"""The limits on one request. Each is checked before anything is allocated for it."""

from dataclasses import dataclass

from covey.errors import Reason, ResourceExhausted


@dataclass(frozen=True)
class Limits:
    max_rows: int = 100_000_000
    max_columns: int = 100_000
    max_categories: int = 10_000  # in one column
    max_k: int = 100_000
    max_configurations: int = 1000  # in one sweep
    max_upload: int = 2 << 30  # bytes in one request, including its chunks
    max_streams: int = 64  # open concurrently

    def check_shape(self, row_count: int, column_count: int) -> None:
        if row_count > self.max_rows or column_count > self.max_columns:  # on the path of every Predict
            _check_limit("max_rows", self.max_rows, row_count, "rows")
            self.check_column_count(column_count)

    def check_column_count(self, column_count: int) -> None:
        _check_limit("max_columns", self.max_columns, column_count, "columns")

    def check_category_count(self, category_count: int, column_description: str = "one column") -> None:
        unit = f"categories in {column_description}"
        _check_limit("max_categories", self.max_categories, category_count, unit)

    def check_cluster_count(self, cluster_count: int) -> None:
        _check_limit("max_k", self.max_k, cluster_count, "clusters in k")

    def check_configuration_count(self, configuration_count: int) -> None:
        _check_limit("max_configurations", self.max_configurations, configuration_count, "configurations")

    def check_upload_size(self, byte_count: int) -> None:
        _check_limit("max_upload", self.max_upload, byte_count, "bytes in the request")

    def check_stream_count(self, stream_count: int) -> None:
        _check_limit("max_streams", self.max_streams, stream_count, "open streams")


def _check_limit(setting: str, limit: int, count: int, unit: str) -> None:
    if count > limit:
        flag = "--" + setting.replace("_", "-")
        raise ResourceExhausted(
            f"{count:,} {unit}: more than the limit of {limit:,}, which {flag} sets",
            reason=Reason.LIMIT_EXCEEDED,
            parameter=setting,
        )
