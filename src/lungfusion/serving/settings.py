"""What a server is told, and the rules by which it refuses to start unguarded."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from lungfusion.errors import InputError

AE_TITLE = r"[!-?A-\[\]-~][ -?A-\[\]-~]{0,15}"  # up to 16 ASCII characters, but for \ and @
RESULTS = ("seg", "sr", "picture")  # in the order of sending: the SR refers to the SEG
MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class Caller:
    """An AE title, and the addresses from which it may call."""

    title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None

    @classmethod
    def parse(cls, text: str) -> Self:
        title, at, network = text.partition("@")
        try:
            if re.fullmatch(AE_TITLE, title):
                return cls(title.strip(), ipaddress.ip_network(network, strict=False) if at else None)
        except ValueError:
            pass
        raise InputError(f"--allow {text}: is not a caller; give AET, AET@ADDRESS or AET@NETWORK/BITS")

    def admits(self, title: str, address: str) -> bool:
        caller = ipaddress.ip_address(address)
        caller = getattr(caller, "ipv4_mapped", None) or caller
        return title == self.title and (self.network is None or caller in self.network)


class _Context(ssl.SSLContext):
    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        """pynetdicom would shake hands in the thread that accepts, where one silent caller stops all others."""
        options["do_handshake_on_connect"] = not options.get("server_side")
        return super().wrap_socket(*arguments, **options)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`lungfusion serve --help` describes each."""

    model: str
    device: str
    shadow: str | None
    poll_seconds: float
    state: Path
    concurrency: int
    host: str
    port: int
    token: str | None = field(repr=False)
    max_request_bytes: int
    dicom_host: str
    dicom_port: int | None
    ae_title: str
    callers: tuple[Caller, ...]
    send_to: str | None = field(repr=False)
    results: tuple[str, ...]
    quiet_seconds: float
    keep_seconds: float
    keep_unfinished_seconds: float
    max_spool_bytes: int
    tls_cert: Path | None
    tls_key: Path | None
    tls_ca: Path | None
    plain_dicom: bool

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise InputError(
                f"the token needs {MIN_TOKEN_LENGTH} or more ASCII characters, unspaced; try `openssl rand -hex 32`"
            )
        if self.token is None and not _is_loopback(self.host):
            raise InputError(
                f"--host {self.host}: other machines could send scans; set a token in LUNGFUSION_TOKEN or --token-file"
            )
        if self.dicom_port and not self.callers and not _is_loopback(self.dicom_host):
            raise InputError(
                f"--dicom-port on {self.dicom_host}: other machines could send images; name each caller with --allow"
            )
        if not re.fullmatch(AE_TITLE, self.ae_title):
            raise InputError(f"--ae-title {self.ae_title}: is not an AE title; give up to 16 ASCII characters")
        if not self.results or not set(self.results) <= set(RESULTS):
            raise InputError(f"--results: takes one or more of {','.join(RESULTS)}; separate them with commas")
        if self.tls_key and not self.tls_cert:
            raise InputError("--tls-key: has no certificate; give --tls-cert too")
        if self.tls_cert or self.tls_ca:
            self.tls_context(ssl.PROTOCOL_TLS_SERVER)

    def tls_context(self, side: int) -> ssl.SSLContext:
        """For DICOM. With `tls_ca`, a caller too must show a certificate that it signed."""
        context = _Context(side)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            if self.tls_ca:
                context.load_verify_locations(self.tls_ca)
                context.verify_mode = ssl.CERT_REQUIRED
            elif side == ssl.PROTOCOL_TLS_CLIENT:
                context.load_default_certs()
        except OSError as error:
            raise InputError(
                f"--tls-cert, --tls-key or --tls-ca: {error.strerror}; give PEM files, and the certificate's own key "
                "without a passphrase"
            ) from None
        return context


def _is_loopback(host: str) -> bool:
    try:
        addresses = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    except OSError, UnicodeError:
        raise InputError(f"{host}: is not an address; give one of this machine's") from None
    return all(ipaddress.ip_address(address[4][0]).is_loopback for address in addresses)
