"""Writes the ledger's page."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedntcp_client.deployment.membership import Membership
from fedntcp_client.pages.ledger_page.log import log_lines, verdict
from fedntcp_client.pages.ledger_page.sent import SentAs
from fedntcp_client.pages.ledger_page.summary import StudySummary, smallest_in_words
from fedntcp_client.pages.ledger_page.values import FEW_VALUES, MANY_VALUES, shown_fields
from fedntcp_client.records.ledger import Entry
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.files import write_atomically

_EXAMPLES = 30
"""Of each kind of answer. The studies share them, so that the page stays small."""


def write_ledger_page(
    member: Membership, entries: Sequence[Entry], path: Path, *, study: str | None = None, all_values: bool = False
) -> None:
    """The page holds this site's unmasked sums, so only its owner can read the file."""
    names = {entry.event["study"]: entry.event["name"] for entry in entries if entry.event["kind"] == "approved"}
    chosen = [fingerprint for fingerprint, name in names.items() if study in (None, name)]
    if study is not None and not chosen:
        raise InputError(f"The ledger has no study named '{study}'. {suggest(study, list(names.values()))}".strip())
    examples = math.inf if all_values else _EXAMPLES / max(len(chosen), 1)
    templates = Environment(
        loader=PackageLoader("fedntcp_client.pages.ledger_page", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("page.html").render(
        identity=member.identity,
        now=datetime.now(UTC),
        verdict=verdict(entries),
        studies=[StudySummary(member, fingerprint, entries, examples) for fingerprint in reversed(chosen)],
        only=study,
        site_log=log_lines([entry for entry in entries if entry.event.get("study") not in names]),
        shown_fields=shown_fields,
        smallest_in_words=smallest_in_words,
        most=MANY_VALUES if all_values else FEW_VALUES,
        blinded=SentAs.BLINDED,
    )
    write_atomically(path, page, private=True)
