"""Creating a federation, from the options of `fedntcp server init`."""

import ipaddress
from contextlib import suppress
from pathlib import Path

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.settings import validate_settings
from fedntcp_common.protocol.enrolment import Invitation, full_address, split_address
from fedntcp_server.deployment.state import Certificate, CoordinatorState


def found_federation(
    state: CoordinatorState,
    name: str,
    address: str,
    listen: str | None,
    certificate: Certificate | None,
    ca: Path | None,
    *,
    replace: bool,
) -> Invitation:
    """Run again, it returns the same invitation. Only `replace` makes a new one, since that locks the sites out."""
    listen = full_address(listen) if listen else _default_listen(address)
    given = {"federation": name, "address": address, "authority": ca.read_text(errors="replace") if ca else None}
    invitation = validate_settings(given, Invitation, Path("server init"))
    if replace or not state.exists():
        return state.create(invitation, listen, certificate)
    record = state.read()
    if certificate is None:
        invitation = invitation.model_copy(update={"authority": record.invitation.authority})
    if (invitation, certificate) != (record.invitation, record.certificate):
        raise InputError(
            f"{state.folder} holds the federation '{record.invitation.federation}' at {record.invitation.address}. "
            "For another federation, give another --state. To change this one's name, address or certificate, add "
            "--replace; every site must then run `fedntcp site init` with the new invitation."
        )
    state.listen_on(listen)
    return invitation


def _default_listen(address: str) -> str:
    """A federation on one machine stays closed to the network."""
    host, port = split_address(address)
    with suppress(ValueError):
        ip = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        if ip.is_loopback:
            return f"[{ip}]:{port}" if ip.version == 6 else f"{ip}:{port}"
    return f"[::]:{port}" if ":" in host else f"0.0.0.0:{port}"
