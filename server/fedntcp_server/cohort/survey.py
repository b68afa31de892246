"""A study without models: what the sites have, and what their patients would support."""

from collections.abc import Sequence
from typing import get_args

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.protocol.requests.joining import JoinReply
from fedntcp_common.statistics import sample_size
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results.survey import (
    Availability,
    Development,
    SupportedModel,
    Survey,
    Validation,
    ValidationPrecision,
)

ASSUMED_AUCS = (0.65, 0.75, 0.85)


def survey(consortium: Consortium) -> Survey:
    study, replies = consortium.study, consortium.join_replies
    required = [*study.needs.outcome_columns, *(own.name for own in study.needs.include)]
    lacked = [name for name in required if any(name in reply.lacking for reply in replies.values())]
    variables = {
        name: {site: _availability(reply, name) for site, reply in replies.items()}
        for name in (*lacked, *(own.name for own in study.needs.predictors))
    }
    organs: dict[str, dict[str, Availability]] = {}
    for predictor in study.needs.predictors:
        if feature := predictor.dose and parse_feature(predictor.name):
            best = organs.setdefault(feature.structure, {})
            for site, own in variables[predictor.name].items():
                best[site] = min(own, best.get(site, own), key=get_args(Availability).index)
    declined = [site for site, reply in replies.items() if reply.status == "declined"]
    empty = [site for site in declined if replies[site].patients == 0]
    reporting = consortium.counted(consortium.sites)
    external = [site for site in reporting if site in study.external_sites]
    return Survey(
        variables=variables,
        organs=organs,
        sites_to_group=[site for site in declined if site not in empty],
        sites_without_patients=empty,
        development=_development(consortium, [site for site in reporting if site not in external]),
        validation=_validation(consortium, external if study.external_sites else reporting),
    )


def _availability(reply: JoinReply, name: str) -> Availability:
    if (lacking := reply.lacking.get(name)) == "all":
        return "absent"
    if not reply.patients:
        return "not counted"
    return "partial" if lacking else "complete"


def _size(consortium: Consortium, sites: Sequence[str]) -> tuple[int, int]:
    replies = [consortium.join_replies[site] for site in sites]
    return sum(reply.patients or 0 for reply in replies), sum(reply.events or 0 for reply in replies)


def _development(consortium: Consortium, sites: Sequence[str]) -> Development | None:
    """For a time to event, only the events by the horizon count, which errs on the safe side."""
    if not sites:
        return None
    n, events = _size(consortium, sites)
    risk = events / n
    per_patient = risk if consortium.study.endpoint.horizon else None
    r2s: dict[float | None, float] = {None: sample_size.ASSUMED_R2_SHARE * sample_size.largest_r2(risk, per_patient)}
    r2s |= {auc: sample_size.r2_from_auc(auc, risk) for auc in ASSUMED_AUCS}
    return Development(
        sites=list(sites),
        n=n,
        events=events,
        models=[
            SupportedModel(
                auc=auc,
                r2=round(r2, 4),
                parameters=sample_size.parameters_supported(n, risk, r2=r2, events_per_patient=per_patient),
            )
            for auc, r2 in r2s.items()
        ],
        patients_for_overall_risk=sample_size.development_size(1, risk, events_per_patient=per_patient).overall_risk,
    )


def _validation(consortium: Consortium, sites: Sequence[str]) -> Validation | None:
    if not sites:
        return None
    n, events = _size(consortium, sites)
    precision = [
        ValidationPrecision(
            auc=auc,
            widths={name: round(width, 3) for name, width in sample_size.validation_widths(n, events / n, auc).items()},
            patients_needed=sample_size.validation_size(events / n, auc),
        )
        for auc in ASSUMED_AUCS
    ]
    return Validation(sites=list(sites), n=n, events=events, precision=precision)
