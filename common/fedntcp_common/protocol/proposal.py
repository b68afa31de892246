"""A study and its roster of sites, in the one file that each site reviews and approves."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fedntcp_common import __version__
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import MalformedError, Message, decode, digest, encode
from fedntcp_common.protocol.enrolment import Identity, spoken
from fedntcp_common.protocol.rounds import roster_digest
from fedntcp_common.protocol.version import PROTOCOL
from fedntcp_common.study.study_file import Study

MAX_PROPOSAL_BYTES = 2**28  # a study can hold a trained network
MAX_SITES = 200


class Proposal(Message):
    format: Literal[1] = 1
    invitation: str
    """Its fingerprint, so that one comparison by phone also vouches for the coordinator's address and certificate."""
    sites: tuple[Identity, ...] = Field(min_length=1, max_length=MAX_SITES)
    study: Study

    @cached_property
    def fingerprint(self) -> str:
        return spoken(digest(encode(self)))

    @property
    def roster(self) -> dict[str, bytes]:
        return {identity.site: bytes.fromhex(identity.mask_key) for identity in self.sites}

    @property
    def roster_digest(self) -> str:
        return roster_digest({identity.site: identity.mask_key for identity in self.sites})

    @model_validator(mode="after")
    def _sites_are_distinct(self) -> Self:
        if len(set(self.roster.values())) < len(self.sites):
            raise ValueError("a site's name or key is listed twice")
        return self


def read_proposal(path: Path) -> Proposal:
    if path.stat().st_size > MAX_PROPOSAL_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_PROPOSAL_BYTES // 2**20} MiB for a proposal.")
    content = path.read_bytes()
    with suppress(MalformedError):
        proposal = decode(content, Proposal)
        if encode(proposal) == content:  # another version may add defaults, and so approve another fingerprint
            return proposal
    raise InputError(
        f"{path}: not a proposal, or damaged, or from another version of fedntcp than this one ({__version__}). "
        f"It must come from `fedntcp server propose`, run with a release that has protocol {PROTOCOL}."
    )
