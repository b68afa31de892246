"""A site's private keys. They are made at the site, on first use, and never leave it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from filelock import FileLock

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.protocol.masking import derive_key

FORMAT = 1


@dataclass(frozen=True)
class SiteKeys:
    mask: X25519PrivateKey
    """Agrees the pairwise masks with the other sites."""
    ledger: Ed25519PrivateKey
    """Signs the ledger."""
    node: ec.EllipticCurvePrivateKey
    """Proves to Flower's SuperLink which site is calling."""
    shards: bytes
    """Orders the patients. It outlasts new keys, so that later studies' shards and blocks match the earlier ones."""


def site_keys(state: Path) -> SiteKeys:
    path = private_folder(state) / "keys.json"
    with FileLock(state / "keys.lock"):
        if not path.exists():
            if (state / "ledger.jsonl").exists():
                raise InputError(f"{path}: missing, though the site has a ledger. Restore it from a backup.")
            write_atomically(path, json.dumps(_new_keys()), private=True)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError
        return _parsed(stored)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: damaged, or from another version of fedntcp. Restore it from a backup.") from None


def replace_keys(state: Path, before_use: Callable[[SiteKeys], None]) -> None:
    """`before_use` gets the new keys while the old ones are still in force."""
    stored = _new_keys() | {"shards": site_keys(state).shards.hex()}
    before_use(_parsed(stored))
    write_atomically(state / "keys.json", json.dumps(stored), private=True)


def _parsed(stored: dict[str, Any]) -> SiteKeys:
    mask = X25519PrivateKey.from_private_bytes(bytes.fromhex(stored["mask"]))
    return SiteKeys(
        mask=mask,
        ledger=Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stored["ledger"])),
        node=ec.derive_private_key(int(stored["node"], 16), ec.SECP384R1()),
        shards=bytes.fromhex(stored.get("shards", "")) or derive_key(mask.private_bytes_raw(), "blocks"),
    )


def _new_keys() -> dict[str, int | str]:
    return {
        "format": FORMAT,
        "mask": X25519PrivateKey.generate().private_bytes_raw().hex(),
        "ledger": Ed25519PrivateKey.generate().private_bytes_raw().hex(),
        "node": f"{ec.generate_private_key(ec.SECP384R1()).private_numbers().private_value:x}",
    }
