"""A gateway's settings, which are in its `gateway.toml`."""

import ipaddress
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from expunge import limits
from expunge.runtime.config import Address, Settings, split_address


def is_loopback(host: str) -> bool:
    """Whether a host's name or address can only mean this machine."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def host_and_port(text: str) -> tuple[str, int | None]:
    """The parts of `HOST` or `HOST:PORT`, where an IPv6 host is in brackets. Raises `ValueError`."""
    parts = urlsplit(f"//{text}")
    if not parts.hostname or parts.netloc != text or "@" in text or "*" in text:
        raise ValueError(f"give HOST or HOST:PORT, with no scheme, path or wildcard, and not {text[:80]!r}")
    return parts.hostname, parts.port


class GatewayConfig(Settings):
    """Paths are taken from the folder that holds the file."""

    format: Literal[1] = 1
    operator: Path
    """The operator's folder, which knows subjects by their ids."""
    listen: Address = "127.0.0.1:8080"
    url: str | None = None
    """Where callers reach the gateway, if that is not `listen`."""
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    signing_certificate: Path | None = None
    signing_key: Path | None = None
    callback_hosts: tuple[str, ...] = ()
    email_column: str | None = None
    pending_seconds: float = Field(default=3, ge=0, le=7 * 86_400)
    """For how long an erasure can be cancelled, before it begins."""
    link_hours: int = Field(default=72, ge=1, le=24 * 365)
    calls_per_second: float = Field(default=1_000, gt=0)
    body_bytes: int = Field(default=limits.MESSAGE_BYTES, ge=1_024, le=64 * limits.MIB)

    @field_validator("callback_hosts")
    @classmethod
    def _hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        for host in hosts:
            host_and_port(host)
        return hosts

    @model_validator(mode="after")
    def _safe(self) -> Self:
        for use in ("tls", "signing"):
            if (getattr(self, f"{use}_certificate") is None) != (getattr(self, f"{use}_key") is None):
                raise ValueError(f"{use}_certificate and {use}_key go together")
        host, port = split_address(self.listen)
        if not port:
            raise ValueError("listen needs a port above 0")
        if not (is_loopback(host) or self.tls_certificate):
            raise ValueError(
                f"{self.listen} is not a loopback address, so it needs tls_certificate and tls_key"
            )
        if host in ("0.0.0.0", "::") and not self.url:
            raise ValueError(
                f"{self.listen} is every address, so url must say where callers reach the gateway"
            )
        parts = urlsplit(self.base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
            raise ValueError("url is where callers reach the gateway, such as https://privacy.example")
        if not self.base_url.isascii():
            raise ValueError("url must be in ASCII; write an international name in its xn-- form")
        if parts.scheme == "http" and not is_loopback(parts.hostname):
            raise ValueError("url must begin with https://, unless it is on loopback")
        return self

    @property
    def base_url(self) -> str:
        """With no slash at its end."""
        return (self.url or f"{'https' if self.tls_certificate else 'http'}://{self.listen}").rstrip("/")

    @property
    def domain(self) -> str:
        """What OpenDSR calls the processor's domain."""
        return urlsplit(self.base_url).hostname or ""
