"""What has changed since a site last approved a study of the same name."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.deployment.membership import Membership
from fedntcp_client.study.earlier_cohorts import CohortRecord
from fedntcp_common.io.wire import digest
from fedntcp_common.protocol.proposal import Proposal
from fedntcp_common.study.privacy import SitePrivacy
from fedntcp_common.study.study_file import Study


def changes(proposal: Proposal, member: Membership, cohort: Cohort, privacy: SitePrivacy) -> tuple[str, list[str]]:
    """A heading, and a sentence for each change. Those of the study's settings, which can be many, come last."""
    study, approvals = proposal.study, member.approvals
    own = [entry for entry in approvals.ledger.entries_after(None) if entry.event.get("name") == study.name]
    if not (approved := [entry for entry in own if entry.event["kind"] == "approved"]):
        return "This site has not approved a study of this name before.", []
    last = approved[-1].event
    found = [f"The site withdrew on {own[-1].time:%Y-%m-%d}."] if own[-1].event["kind"] == "withdrawn" else []
    found += _of_patients(approvals.cohort_record(last["approval"]), last["patients"], CohortRecord.of(study, cohort))
    keys = {site: key.hex() for site, key in proposal.roster.items()}
    for what, sites in (
        ("Sites added", keys.keys() - last["roster"].keys()),
        ("Sites removed", last["roster"].keys() - keys.keys()),
        ("Sites with a new key", {site for site, key in keys.items() if last["roster"].get(site, key) != key}),
    ):
        found += [f"{what}: {', '.join(sorted(sites))}."] if sites else []
    rules = SitePrivacy.model_validate(last["privacy"])
    found += (f"Privacy rule {text}" for text in _differences(dict(rules), dict(privacy)))
    if last["study"] != study.fingerprint:
        if before := approvals.study(last["study"]):
            found += _differences(_settings(before), _settings(study))
        else:
            found.append("The study's settings have changed. The site has no copy of the earlier ones.")
    since = f"since this site approved it on {approved[-1].time:%Y-%m-%d}"
    return f"What has changed {since}" if found else f"Nothing has changed {since}.", found


def _of_patients(before: CohortRecord | None, count_before: int, now: CohortRecord) -> Iterator[str]:
    count = len(now.patient_ids)
    if before is None:
        yield f"Patients: {count} now, {count_before} before. The site has no record of their earlier values."
        return
    rows = before.rows_of(now.patient_ids)
    kept = rows >= 0
    differs = now.outcome[kept] != before.outcome[rows[kept]]
    for name, values in zip(now.variables, now.values, strict=True):
        if name in before.variables:
            earlier = before.values[before.variables.index(name), rows[kept]]
            differs |= ~np.isclose(values[kept], earlier, rtol=0, atol=0, equal_nan=True)
    counts = {"new": count - kept.sum(), "no longer included": count_before - kept.sum()}
    counts["with a changed value or outcome"] = differs.sum()
    if parts := [f"{number} {what}" for what, number in counts.items() if number]:
        yield f"Patients: {count} now, {count_before} before ({', '.join(parts)})."


def _settings(study: Study) -> Any:
    """With a digest for a network's weights, which the settings only refer to."""
    arrays: dict[str, Any] = {}
    settings = study.model_dump(mode="json", context={"arrays": arrays})
    weights = digest(b"".join(array.tobytes() for array in arrays.values()))[:8] if arrays else None
    return settings | {"the stored weights of its models": weights}


def _differences(before: Any, now: Any, name: str = "") -> Iterator[str]:
    """Settings are named as in the study file."""
    if before == now:
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _differences(before.get(key), now.get(key), f"{name}.{key}" if name else key)
    elif isinstance(before, list) and isinstance(now, list) and sorted(map(_text, before)) != sorted(map(_text, now)):
        edits = {"added": [own for own in now if own not in before], "removed": [o for o in before if o not in now]}
        parts = [f"{what} {', '.join(map(_text, items))}" for what, items in edits.items() if items]
        yield f"{name}: {'; '.join(parts) or _text(now)}."
    elif before is None:
        yield f"{name}: added, as {_text(now)}."
    else:
        yield f"{name}: removed." if now is None else f"{name}: now {_text(now)}, before {_text(before)}."


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
