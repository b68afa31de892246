"""The coordinator's server: the SuperLink behind its front, and a published view of the sites."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fedntcp_common.flower.superlink import SuperLink
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.heap import keep_freed_memory
from fedntcp_common.io.locks import holding
from fedntcp_common.protocol.enrolment import Identity, split_address
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_server.deployment.front import serving
from fedntcp_server.deployment.offers import Offers
from fedntcp_server.deployment.state import CoordinatorState
from fedntcp_server.deployment.status import ServerStatus, read_status, write_status
from fedntcp_server.deployment.transfers import Transfers
from fedntcp_server.federation.link import GridLink

_HANDOVER_S = 30
_PUBLISH_EVERY_S = 0.5

log = logging.getLogger(__name__)


class Host:
    def __init__(self, state: CoordinatorState, superlink: SuperLink, transfers: Transfers) -> None:
        self.state = state
        self.transfers = transfers
        self.status = read_status(state.folder).model_copy(update={"online": [], "owing": {}, "stalled": {}})
        self._superlink = superlink
        self._published_at = -_PUBLISH_EVERY_S

    def link(self, sites: Sequence[Identity], on_wait: Callable[[list[str]], None] = lambda sites: None) -> GridLink:
        return GridLink(self._superlink, self._nodes(sites), on_wait)

    def turn_to(self, proposal: Proposal) -> None:
        """Make the status be about this proposal."""
        if self.status.proposal != proposal.fingerprint:
            self.status = ServerStatus(
                online=self.status.online,
                sites=self.status.sites,
                proposal=proposal.fingerprint,
                study=proposal.study.name,
            )

    def is_due(self) -> bool:
        """Rounds can follow each other far faster than anyone reads a status."""
        return time.monotonic() - self._published_at >= _PUBLISH_EVERY_S

    def look_who_is_online(self) -> None:
        node_ids = self._superlink.get_node_ids()
        online = [site for site, node_id in self._nodes(self.state.enrolled()).items() if node_id in node_ids]
        for site in sorted(set(online) ^ set(self.status.online)):
            log.info("Site '%s' is %s.", site, "online" if site in online else "offline")
        self.status.online = online

    def publish(self) -> None:
        write_status(self.state.folder, self.status)
        self._published_at = time.monotonic()

    def _nodes(self, sites: Sequence[Identity]) -> dict[str, int]:
        return {identity.site: self._superlink.node_id(identity.node_pem) for identity in sites}


@contextmanager
def hosting(
    state: CoordinatorState, on_greeting: Callable[[str, bytes], bytes] = lambda site, document: b"{}"
) -> Iterator[Host]:
    """`on_greeting` answers an enrolled site's document. It runs in another thread, for one site at a time."""
    keep_freed_memory(in_new_threads=True)
    record, tls, superlink = state.read(), state.tls_context(), SuperLink()
    with (
        holding(state.port_lock, "Another fedntcp server is using this state folder. Stop it first.", _HANDOVER_S),
        _listener(record.listen) as listener,
        serving(superlink, state, on_greeting, Offers(state).piece, listener, tls) as transfers,
    ):
        log.info("Listening on %s for the sites of '%s'.", record.listen, record.invitation.federation)
        host = Host(state, superlink, transfers)
        host.publish()
        yield host


def _listener(address: str) -> socket.socket:
    host, port = split_address(address)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(
            f"Cannot listen on {address:.80}: {reason}. Stop what uses the port, or choose another "
            "with `fedntcp server init --listen`."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
