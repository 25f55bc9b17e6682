"""A real SeaweedFS S3 server on loopback, from conda-forge's `seaweedfs`."""

import json
from contextlib import suppress

from botocore.exceptions import BotoCoreError, ClientError

from testkit.minio import ACCESS_KEY, SECRET_KEY, S3Server, find_free_port


class SeaweedServer(S3Server):
    def _build_command(self, directory):
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "covey", "credentials": credentials, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "filer.localSocket": directory / "filer.sock",
            "s3.localSocket": directory / "s3.sock",
            "s3.config": directory / "s3.json",
            "s3.port": self.port,
            "s3.port.grpc": find_free_port(),
            "s3.port.iceberg": 0,
        }
        for component in ("master", "volume", "filer"):
            options |= {f"{component}.port": find_free_port(), f"{component}.port.grpc": find_free_port()}
        return ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())], {}

    def _is_serving(self):
        """Create the bucket and write to it. The second write blocks for 15 seconds, until volumes exist."""
        client = self.create_s3_client()
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=self.bucket)
        with suppress(BotoCoreError, ClientError):
            for key in ("first", "second"):
                client.put_object(Bucket=self.bucket, Key=key, Body=b"content")
            return True
        return False
