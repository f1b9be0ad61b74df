"""The options of `s3://`. Credentials are not among them: they come from AWS's usual places."""

import re
from typing import Any

from pydantic import Field, field_validator

from statekeep_core import ConfigError, Options, Uri

# What S3's 1,024 bytes leave beside the longest key, its slashes and its suffix.
_MAX_PREFIX_BYTES = 150


class S3Options(Options):
    address_fields = frozenset({"bucket", "prefix"})

    bucket: str
    prefix: str
    endpoint_url: str | None = Field(None, description="A server other than AWS's")
    region: str | None = Field(None, description="In place of the region in AWS's settings")
    profile: str | None = Field(None, description="A profile in AWS's settings")
    timeout: float = Field(8, gt=0, le=3600, description="Seconds to wait for a reply, and retry")
    single_writer: bool = Field(False, description="For a server without conditional writes")

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        if uri.user or uri.password:
            raise ConfigError(
                "An s3 URI holds no credentials. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or use ?profile=."
            )
        if not re.fullmatch(r"[\w.-]+", uri.host, re.ASCII):
            raise ConfigError(
                "An s3 URI is s3://bucket/prefix. A server's address goes in ?endpoint_url=."
            )
        if uri.host.lower().endswith(("--x-s3", "--xa-s3")):
            raise ConfigError(
                f"{uri.host!r} is a directory bucket (S3 Express), which does not list its keys "
                "in order, as statekeep needs. Use a general purpose bucket."
            )
        segments = [segment for segment in uri.path.split("/") if segment]
        prefix = "".join(f"{segment}/" for segment in segments)
        if {".", ".."} & set(segments) or not prefix.isprintable():
            raise ConfigError("An s3 prefix cannot have '.', '..' or unprintable characters.")
        if len(prefix.encode()) > _MAX_PREFIX_BYTES:
            raise ConfigError(f"An s3 prefix may have at most {_MAX_PREFIX_BYTES} bytes.")
        return {"bucket": uri.host, "prefix": prefix}

    @field_validator("endpoint_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        shape = r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[^@?\s]*)?"
        if url is not None and not re.fullmatch(shape, url, re.IGNORECASE):
            raise ValueError("it must look like https://host:port, with no credentials in it")
        return url
