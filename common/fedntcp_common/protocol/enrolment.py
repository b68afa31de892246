"""The small files that the coordinator and the sites exchange. None holds a secret.

They may travel by any channel, because each has a fingerprint that people compare by phone.
"""

import hashlib
import json
import ssl
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

import tomli_w
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AfterValidator, StringConstraints, field_validator

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.settings import Name, Settings, read_toml, validate_settings

DEFAULT_PORT = 8443


class Admission(StrEnum):
    """What the coordinator makes of a key."""

    ENROLLED = "enrolled"
    REVOKED = "revoked"
    UNKNOWN = "not enrolled"


def spoken(digest: str) -> str:
    """The first 128 bits of a hex digest, in groups for reading aloud."""
    return "-".join(digest[start : start + 4] for start in range(0, 32, 4)).upper()


def split_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if address.startswith("https://") else f"//{address}")
        host, port = parts.hostname or "", DEFAULT_PORT if parts.port is None else parts.port
        plain = all(c.isascii() and (c.isalnum() or c in "-._:") for c in host)
        if host and plain and port and parts.path in ("", "/") and not (parts.username or parts.query):
            return host, port
    except ValueError:
        pass
    raise InputError(f"'{address}' is not an address. Write it as host:port, such as fed.example.org:{DEFAULT_PORT}")


def full_address(address: str) -> str:
    host, port = split_address(address)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Document(Settings):
    """A file that fedntcp writes. Its fingerprint covers its content, whatever a mail program did to its lines."""

    description: ClassVar[str]
    format: Literal[1] = 1
    kind: str

    @property
    def fingerprint(self) -> str:
        return spoken(hashlib.sha256(json.dumps(self.model_dump(mode="json"), sort_keys=True).encode()).hexdigest())

    @classmethod
    def read(cls, path: Path) -> Self:
        table = read_toml(path)
        if table.get("kind") != cls.model_fields["kind"].default:
            raise InputError(f"{path}: this is not {cls.description}.")
        if table.get("format") != 1:
            raise InputError(f"{path}: written by another version of fedntcp. Install the coordinator's release.")
        return validate_settings(table, cls, path)

    def write(self, path: Path) -> None:
        table: dict[str, Any] = self.model_dump(mode="json", exclude_none=True)
        write_atomically(path, f"# This is {self.description}.\n{tomli_w.dumps(table, multiline_strings=True)}")


class Invitation(Document):
    description = "an invitation, which `fedntcp server init` writes"
    kind: Literal["invitation"] = "invitation"
    federation: Name
    address: Annotated[str, AfterValidator(full_address)]
    authority: str | None = None
    """The certificate of the only CA that sites trust. Without it they use the system's."""

    @field_validator("authority")
    @classmethod
    def _is_a_certificate(cls, authority: str | None) -> str | None:
        try:
            if authority is not None:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=authority)
        except (ssl.SSLError, ValueError, TypeError):
            raise ValueError("not a certificate in PEM form") from None
        return authority

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.authority)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        return context


_Key = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class Identity(Document):
    """A site's name and public keys."""

    description = "a site's enrolment file, which `fedntcp site init` writes"
    kind: Literal["enrolment"] = "enrolment"
    site: Name
    mask_key: _Key
    ledger_key: _Key
    node_key: str

    @field_validator("node_key")
    @classmethod
    def _is_on_the_curve(cls, node_key: str) -> str:
        try:
            _node_pem(node_key)
        except ValueError:
            raise ValueError("damaged. Ask the site for the file again") from None
        return node_key

    @property
    def node_pem(self) -> bytes:
        """The form in which Flower names a node."""
        return _node_pem(self.node_key)


@lru_cache(maxsize=1024)  # finding the point on the curve is slow
def _node_pem(node_key: str) -> bytes:
    key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP384R1(), bytes.fromhex(node_key))
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
