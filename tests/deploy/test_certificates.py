"""Sites and the coordinator judge a certificate alike, whichever Python each has."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deploy.hospitals import free_address, write_site
from fedntcp_client.deployment.connection import Connection, TlsFailure
from fedntcp_client.deployment.membership import Membership
from fedntcp_common.flower.node import FleetNode
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.enrolment import Invitation
from fedntcp_server.deployment import certificates
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.state import Certificate, CoordinatorState

PEM = serialization.Encoding.PEM


@pytest.fixture(autouse=True, params=["3.11", "3.13"])
def python_defaults(request, monkeypatch):
    create = ssl.create_default_context

    def with_defaults(**options):
        context = create(**options)
        context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST
        if request.param == "3.13":
            context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", with_defaults)


def issue(name, issuer=None, *, is_ca, key_usage=True):
    """A key and its certificate, with the extensions that the first release gave its own."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    signer, issuer_name = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    critical = [x509.BasicConstraints(is_ca, 0 if name == "fedntcp federation CA" else None)]
    if key_usage:
        critical.append(x509.KeyUsage(not is_ca, False, False, False, False, is_ca, is_ca, False, False))
    others = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    if not is_ca:
        others.append(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]))
        others.append(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]))
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), 1, now - day, now + day)
    for extension in critical + others:
        builder = builder.add_extension(extension, critical=extension in critical)
    return key, builder.sign(signer, hashes.SHA256())


def found(folder, authority):
    """A federation whose sites trust `authority`, which signs the server's certificate."""
    key, certificate = issue("fedntcp coordinator", authority, is_ca=False)
    key_pem = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (pem := folder / "host.pem").write_bytes(key_pem + certificate.public_bytes(PEM))
    address, state = free_address(), CoordinatorState(folder / "coordinator")
    invitation = Invitation(federation="test", address=address, authority=authority[1].public_bytes(PEM).decode())
    state.create(invitation, address, Certificate(chain=pem, key=pem))
    return state


def greet(state, folder):
    member = Membership(write_site(folder / "a"))
    state.enrol(member.identity)
    with hosting(state, lambda site, _: site.encode()):
        return FleetNode(Connection(state.read().invitation).post, member.approvals.keys.node).greet(b"{}")


def test_certificates_as_the_first_release_made_them_are_accepted(tmp_path):
    assert greet(found(tmp_path, issue("fedntcp federation CA", is_ca=True)), tmp_path) == b"a"


def test_the_trusted_ca_may_be_an_intermediate(tmp_path):
    intermediate = issue("hospital servers", issue("hospital root", is_ca=True), is_ca=True)
    assert greet(found(tmp_path, intermediate), tmp_path) == b"a"


def test_a_ca_that_breaks_the_standard_is_refused_by_both_sides(tmp_path, monkeypatch):
    careless = issue("hospital root", is_ca=True, key_usage=False)
    with pytest.raises(InputError, match=r"sites would refuse.*key usage.*RFC 5280"):
        found(tmp_path, careless)
    monkeypatch.setattr(certificates, "_require_acceptance", lambda *_: None)
    with pytest.raises(TlsFailure, match="key usage"):
        greet(found(tmp_path, careless), tmp_path)


@pytest.mark.parametrize("host", ["fed..example.org", 64 * "a", 200 * "a." + "org"], ids=["empty", "long", "many"])
def test_an_impossible_host_name_is_refused_in_one_line(tmp_path, host):
    with pytest.raises(InputError, match="not a host name") as failure:
        CoordinatorState(tmp_path).create(Invitation(federation="test", address=host), free_address(), None)
    assert len(str(failure.value)) < 250
