"""Conditional multipart uploads to S3, through botocore. obstore's multipart uploads always overwrite."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import unquote, urlparse

import botocore.session  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

from covey_service.storage.s3_errors import create_s3_error

_MIN_PART_BYTES = 16 << 20
_MAX_PART_COUNT = 10_000  # S3's limit
_THREAD_COUNT = 4


class MultipartUploader:
    """Uploads to the s3:// `url`, with the endpoint, region and credentials that obstore uses."""

    def __init__(self, url: str) -> None:
        parsed_url = urlparse(url)
        self._bucket, self._prefix = parsed_url.netloc, unquote(parsed_url.path).strip("/")
        self._client = botocore.session.get_session().create_client(
            "s3",
            region_name=os.environ.get("AWS_REGION"),
            endpoint_url=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT"),
            config=Config(
                connect_timeout=2,
                read_timeout=60,
                retries={"mode": "standard", "total_max_attempts": 3},
                s3={"addressing_style": "path"},
                request_checksum_calculation="when_required",  # not every S3 server accepts the default
            ),
        )

    def create_object(self, key: str, data: bytes, metadata: dict[str, str]) -> None:
        """Write `data` atomically. Raise `FileExistsError` if `key` exists when the upload completes."""
        try:
            self._upload_object(f"{self._prefix}/{key}".lstrip("/"), data, metadata)
        except ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise create_s3_error(status, error.response["Error"].get("Code", ""), str(error)) from error
        except BotoCoreError as error:
            raise OSError(str(error)) from error

    def _upload_object(self, path: str, data: bytes, metadata: dict[str, str]) -> None:
        response = self._client.create_multipart_upload(Bucket=self._bucket, Key=path, Metadata=metadata)
        upload = {"Bucket": self._bucket, "Key": path, "UploadId": response["UploadId"]}
        part_bytes = max(_MIN_PART_BYTES, math.ceil(len(data) / _MAX_PART_COUNT))

        def upload_part(index: int) -> dict[str, int | str]:
            body = data[index * part_bytes : (index + 1) * part_bytes]
            part = self._client.upload_part(**upload, PartNumber=index + 1, Body=body)
            return {"PartNumber": index + 1, "ETag": part["ETag"]}

        try:
            with ThreadPoolExecutor(_THREAD_COUNT) as pool:
                parts = list(pool.map(upload_part, range(math.ceil(len(data) / part_bytes))))
            self._client.complete_multipart_upload(
                **upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*"
            )
        except BaseException:
            with suppress(BotoCoreError, ClientError):  # the parts occupy storage until the abort
                self._client.abort_multipart_upload(**upload)
            raise
