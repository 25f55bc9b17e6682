"""Server settings."""

import pytest
from pydantic import ValidationError

from covey_service.rpc.settings import Settings


def test_flags_override_variables(monkeypatch):
    monkeypatch.setenv("COVEY_MAX_K", "7")
    monkeypatch.setenv("COVEY_QUOTA", "2GiB")
    settings = Settings(_cli_parse_args=["--max-k", "9"])
    assert (settings.limits.max_k, settings.quota, settings.listen) == (9, 2 << 30, "127.0.0.1:50051")


@pytest.mark.parametrize("address", ["0.0.0.0:50051", "[::]:50051", "localhost.example.com:1"])
def test_non_loopback_address_requires_authentication_or_opt_out(address):
    with pytest.raises(ValidationError, match="--allow-unauthenticated"):
        Settings(listen=address)
    assert Settings(listen=address, allow_unauthenticated=True).listen == address
