"""The coordinator's TLS certificate: from the federation's own CA, or the institution's."""

import ipaddress
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.enrolment import Invitation, split_address
from fedntcp_common.protocol.tls import site_context

_VALID = timedelta(days=3650)


def issue_certificate(host: str) -> tuple[str, bytes]:
    """A new CA's certificate, and the server's key and certificate, as PEM.

    The CA signs once and its key is dropped, so nobody can ever issue a second certificate that the sites trust.
    """
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    ca_name = _name("fedntcp federation CA")

    def signed(subject: x509.Name, subject_key: ec.EllipticCurvePrivateKey, *extra: x509.ExtensionType) -> bytes:
        now, is_ca = datetime.now(UTC), subject_key is ca_key
        public_key = subject_key.public_key()
        builder = (
            x509.CertificateBuilder(ca_name, subject, public_key, x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _VALID)
            .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
            .add_extension(_key_usage(is_ca), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        )
        for extension in extra:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    certificate = signed(
        _name("fedntcp coordinator"),
        key,
        x509.SubjectAlternativeName([_host_name(host)]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
    )
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return signed(ca_name, ca_key).decode(), key_pem + certificate


def server_context(certificate: Path, key: Path, invitation: Invitation) -> ssl.SSLContext:
    """Load the certificate, and prove with a handshake in memory that the invited sites will accept it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError:
        raise InputError(
            f"{certificate} and {key} cannot be loaded. They must be a PEM certificate and its key, without a password."
        ) from None
    _require_acceptance(context, certificate, invitation)
    return context


def _require_acceptance(context: ssl.SSLContext, certificate: Path, invitation: Invitation) -> None:
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    site = site_context(invitation).wrap_bio(down, up, server_hostname=_checked(split_address(invitation.address)[0]))
    try:
        for side in (site, context.wrap_bio(up, down, server_side=True)) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"{certificate}: sites would refuse this certificate ({error.verify_message}). It must be in date, name "
            f"the host in {invitation.address} and be followed by its intermediates; give a private CA with --ca. "
            "It and its CA must have the extensions that RFC 5280 requires."
        ) from None


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(_checked(host))


def _checked(host: str) -> str:
    if len(host) > 253 or not all(0 < len(label) < 64 for label in host.removesuffix(".").split(".")):
        raise InputError(
            f"'{host:.80}' is not a host name: each part between dots needs 1 to 63 characters, and the whole at most "
            "253. Correct --address in `fedntcp server init`."
        )
    return host


def _key_usage(is_ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
