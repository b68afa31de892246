"""A site inside a stock SuperNode. Each message has a process of its own, and passes the same gate as in the daemon."""

from pathlib import Path

from fedntcp_common.flower.stock import Config, stock_client_app
from fedntcp_common.io.errors import InputError


def _handle(node: Config, payload: bytes) -> bytes:
    from fedntcp_client.deployment.membership import Membership
    from fedntcp_client.gate.gate import Gate
    from fedntcp_common.io.locks import holding
    from fedntcp_common.protocol.greeting import with_head

    if not Path(site_file := str(node.get("site", ""))).is_absolute():
        raise InputError(
            """Start the SuperNode with the site file's full path: --node-config 'site="/.../site.toml"'."""
        )
    member = Membership(Path(site_file))
    with holding(member.daemon_lock, f"The daemon of site '{member.site.name}' is running. Stop it, or the SuperNode."):
        return with_head(Gate(member.approvals).handle(payload), member.approvals.ledger.head())


app = stock_client_app(_handle)
