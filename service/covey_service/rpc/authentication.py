"""Maps a caller's bearer token or client certificate to a namespace."""

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, cast

import grpc
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from covey.errors import InvalidArgument, PermissionDenied, Unauthenticated
from covey_service.operations.context import DEFAULT_NAMESPACE
from covey_service.rpc.reloading import ReloadedFiles


class Credential(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    namespace: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")
    token: str | None = Field(default=None, pattern=r"^[!-~]+$", min_length=16, repr=False)
    certificate_name: str | None = Field(default=None, min_length=1)
    predict_only: bool = False

    @model_validator(mode="after")
    def _require_one_identifier(self) -> Self:
        if (self.token is None) == (self.certificate_name is None):
            raise ValueError("give one of token and certificate_name")
        return self


class _CredentialsFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    credential: list[Credential] = Field(min_length=1)


@dataclass(frozen=True)
class _CredentialTable:
    by_token_digest: dict[str, Credential]
    by_certificate_name: dict[str, Credential]


def _hash_text(text: str) -> str:
    """Tokens are looked up by digest, so the timing of a lookup reveals nothing about them."""
    return hashlib.sha256(text.encode()).hexdigest()


def _parse_credentials(path: Path, mutual_tls: bool, contents: bytes) -> _CredentialTable:
    try:
        entries = _CredentialsFile.model_validate(tomllib.loads(contents.decode("utf-8-sig"))).credential
    except ValidationError as error:  # its own text would quote the token
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise InvalidArgument(f"{path}: {location}: {first_error['msg']}") from None
    except ValueError as error:
        raise InvalidArgument(f"cannot read {path}: {error}") from None
    tokens = {_hash_text(entry.token): entry for entry in entries if entry.token}
    certificates = {entry.certificate_name: entry for entry in entries if entry.certificate_name}
    if len(tokens) + len(certificates) < len(entries):
        raise InvalidArgument(f"{path} lists a token or a certificate name twice")
    if certificates and not mutual_tls:
        raise InvalidArgument(f"{path} has a certificate_name, which needs --tls-client-ca")
    return _CredentialTable(tokens, certificates)


def _list_certificate_names(context: grpc.ServicerContext) -> list[str]:
    """Return the client certificate's common name, or else its URIs, or else its other alternative names."""
    # grpc's stubs type each property as bytes, but it is a list of bytes.
    properties = cast(Mapping[str, Sequence[bytes]], context.auth_context())
    for key in ("x509_common_name", "peer_uri", "x509_subject_alternative_name"):
        if names := [name.decode(errors="replace") for name in properties.get(key, ()) if name]:
            return names
    return []


class Authenticator:
    def __init__(self, credentials: Path | None, mutual_tls: bool) -> None:
        self._mutual_tls = mutual_tls
        self.file = (
            ReloadedFiles("credentials", [credentials], partial(_parse_credentials, credentials, mutual_tls))
            if credentials
            else None
        )

    def authorize_call(self, context: grpc.ServicerContext, operation_name: str) -> str:
        """Return the caller's namespace, or raise if the caller may not call `operation_name`."""
        if self.file is None and not self._mutual_tls:
            return DEFAULT_NAMESPACE
        credential = self._find_credential(context)
        if credential is None:
            raise Unauthenticated("the call needs a known bearer token or client certificate")
        if credential.predict_only and operation_name not in ("Predict", "PredictSession"):
            raise PermissionDenied("this credential may only call Predict")
        return credential.namespace

    def _find_credential(self, context: grpc.ServicerContext) -> Credential | None:
        if self.file is None:
            # All the names together, since different certificates can have one in common, such as localhost.
            name = " ".join(sorted(_list_certificate_names(context)))
            namespace = f"certificate-{_hash_text(name)[:32]}"
            return Credential(namespace=namespace, certificate_name=name) if name else None
        table = self.file.value
        header = dict(context.invocation_metadata()).get("authorization")
        if header is not None:
            scheme, _, token = str(header).partition(" ")
            return table.by_token_digest.get(_hash_text(token)) if scheme.lower() == "bearer" else None
        return next(filter(None, map(table.by_certificate_name.get, _list_certificate_names(context))), None)
