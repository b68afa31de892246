"""A member's place in its group of sites, and what it has verified of the group."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedntcp_client.records.array_store import ArrayStore
from fedntcp_client.records.totals import VerifiedTotals
from fedntcp_common.protocol.blinding import PRIME
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.site_groups import (
    GroupFacts,
    GroupIsSmall,
    groups_of,
    trait_checks,
    why_too_small,
)
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.study.site_groups import asked_as
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy

_UNCHECKED = "it asked this site's group for more, without showing that the group passed its checks of size"


@dataclass(frozen=True)
class Group:
    name: str
    members: tuple[str, ...]
    site: str
    """This member."""

    @classmethod
    def of(cls, study: Study, site: str) -> Self | None:
        """None for a site that takes part by itself."""
        name = asked_as(site, groups := groups_of(study))
        return None if name == site else cls(name, tuple(sorted(groups[name])), site)

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(site for site in self.members if site != self.site)

    @property
    def is_first(self) -> bool:
        return self.site == self.members[0]

    @property
    def token(self) -> int:
        """For a blinded check. The members' tokens add up to zero, and those of only some of them to no small count."""
        following = self.members[(self.members.index(self.site) + 1) % len(self.members)]
        own, next_one = (int.from_bytes(derive_key(b"token", site)) for site in (self.site, following))
        return (own - next_one) % PRIME

    def require_size(self, totals: VerifiedTotals) -> None:
        if (small := totals.small(GroupIsSmall(part=Part(sites=(self.name,))))) is None or why_too_small(small):
            raise DepartureError(_UNCHECKED)

    def facts(self, study: ToxicityStudy, totals: VerifiedTotals) -> GroupFacts:
        """`totals` are those of the run that formed the group."""
        self.require_size(totals)
        answers = [own for check in trait_checks(study, self.name) if (own := totals.small(check)) is not None]
        if len(answers) < len(list(trait_checks(study, self.name))):
            raise DepartureError(_UNCHECKED)
        return GroupFacts.of(study, answers)


def keep_group_secret(store: ArrayStore, forming_run: str, seed: bytes) -> None:
    store.put(f"group secret/{forming_run}", np.frombuffer(derive_key(seed, "group"), np.uint8))


def kept_group_secret(store: ArrayStore, forming_run: str) -> bytes:
    secret = store.get(f"group secret/{forming_run}")
    assert secret is not None, "it is kept with the totals that formed the group"
    return secret.tobytes()
