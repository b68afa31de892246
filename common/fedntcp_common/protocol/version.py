"""What the coordinator and the sites must have in common. Their releases may differ."""

from fedntcp_common.dosimetry import FEATURE_VERSION

PROTOCOL_VERSION = 2
"""Rises whenever a message, or what a site or a procedure computes from it, changes. Release 0.1.0 counts as 1."""
PROTOCOL = f"{PROTOCOL_VERSION}.{FEATURE_VERSION}"
"""Both versions, as they travel and as messages name them."""


def release_in_words(release: str, protocol: str | None) -> str:
    """Both can come from another computer.

    >>> release_in_words("0.1.0", None)
    'fedntcp 0.1.0 (protocol 1.1)'
    """
    release, protocol = ("".join(filter(str.isprintable, text))[:20] for text in (release, protocol or "1.1"))
    return f"fedntcp {release} (protocol {protocol})"
