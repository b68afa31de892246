"""What all requests share: whom they ask, about which patients, and how the answers come back."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Annotated, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field

from fedntcp_common.io.wire import Array, Message, content_digest

Shapes = dict[str, tuple[int, ...]]
KEY_BYTES = 20
Digest = Annotated[str, Field(pattern="^[0-9a-f]{16,64}$")]


class Fold(Message):
    """One fold of a split of a site's shards, or all the others."""

    repeat: int = Field(ge=0)
    count: int = Field(ge=2)
    index: int = Field(ge=0)
    held_out: bool


class Part(Message):
    """Some patients: whole sites, narrowed by an outer fold and then by an inner one. There is no other filter.

    A group of sites stands under its own name, and its members under none, so no part can split it.
    """

    sites: tuple[str, ...]
    folds: tuple[Fold, ...] = Field(default=(), max_length=3)

    def split(self, count: int, repeat: int = 0) -> list[tuple["Part", "Part"]]:
        """The training and the held-out part of each fold."""

        def side(index: int, held_out: bool) -> Part:
            fold = Fold(repeat=repeat, count=count, index=index, held_out=held_out)
            return self.model_copy(update={"folds": (*self.folds, fold)})

        return [(side(index, False), side(index, True)) for index in range(count)]


class Reply(Message):
    """Each field's docstring tells the approval screen and the data-protection page what it discloses."""

    stored_as: ClassVar[str | None] = None
    """Its name in messages and stored answers, where that is not the name of its class."""

    @classmethod
    def stored_name(cls) -> str:
        return cls.stored_as or cls.__name__


R = TypeVar("R", bound=Reply)


class Request(Message, Generic[R]):
    kind: ClassVar[str]
    reply: ClassVar[type[Reply]]
    trains: ClassVar[bool] = False
    """Only a training site answers it."""
    bulky: ClassVar[bool] = False
    """It has a round to itself, and a site keeps the arrays of only its latest answer of this kind."""
    of_folds: ClassVar[bool] = False
    """Its part may be narrowed to folds."""
    returned: ClassVar[Literal["to those asked", "to its pool", "to all"] | None] = None
    """Whether its total is brought back, tagged, and to whom. A pool is the sites with the role of those asked."""

    part: Part

    def key(self) -> bytes:
        """Names its total."""
        return hashlib.sha256((self.kind + content_digest(self)).encode()).digest()[:KEY_BYTES]

    def pieces(self, length: int) -> list[tuple[bytes, int]]:
        """The key and the length of each piece of its total that a site looks up by itself."""
        return [(self.key(), length)]

    @property
    def cost(self) -> int:
        """What it takes from the study's bound on requests."""
        return 1


class SummaryRequest(Request[R]):
    """Each site answers openly, under its disclosure rules."""

    describes_site: ClassVar[bool] = True
    """A site whose counts are withheld does not answer it."""


class SumRequest(Request[R]):
    """The sites mask their answers, so that only the sum is seen. The reply's fields are floats and arrays."""

    of_folds = True
    compact: ClassVar[bool] = False
    """Four bytes a number instead of sixteen, for long replies whose total is not brought back."""

    @property
    def unit(self) -> float:
        """The numbers travel as multiples of this, which fits them to the range and the step of their words."""
        return 1.0

    def shapes(self) -> Shapes:
        """Of the reply's arrays."""
        return {}


class MergeableRequest(SumRequest[R]):
    """Those of a round that share a key travel as one, which a site answers far faster than it would each.

    Each array of the reply is then the separate replies' arrays, end to end.
    """

    def merge_key(self) -> Hashable:
        raise NotImplementedError

    @classmethod
    def merged(cls, requests: Sequence[Self]) -> Self:
        raise NotImplementedError


class Counts(Reply):
    """Checks of group size: whether a table has too few patients in a cell, once the sites' tables are added up."""

    cells: Array
    """The site's counts. They are scrambled before they leave, so that the coordinator learns only yes or no."""


class CountCheck(Request[Counts]):
    """Asks of some tables, summed over the sites, whether they hold a small count. No count is seen."""

    reply = Counts
    returned = "to its pool"

    def tables(self) -> tuple[int, int]:
        """The number of tables, and of cells in each."""
        raise NotImplementedError

    def small_counts(self, min_count: int) -> range:
        return range(min_count)
