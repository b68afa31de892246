"""The site's counts for the blinded checks on terms that few patients have."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.cohort.columns import Rows
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.base import Counts, Part
from fedntcp_common.protocol.requests.sparseness import TermsAreClose, TermsAreSparse, TermsLackTies
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.study.privacy import TIED_SHARE
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import parse_term


@answer.register
def _terms_are_sparse(request: TermsAreSparse, site: Participation) -> Counts:
    rows, inputs = _recorded(request.part, site), request.inputs
    values = _by_term(rows, inputs)
    modes, _ = rows.columns.modes(inputs)
    usual_values = (0, 1, modes[..., None])  # the sites' own totals are known, so "one site and a few" is rare too
    outcome = site.outcome[rows.index]
    groups = (~outcome, outcome) if request.by_outcome else (True,)
    differing = ((values != usual).any(axis=1) for usual in usual_values)
    return Counts(cells=np.column_stack([(own & group).sum(axis=1) for own in differing for group in groups]))


@answer.register
def _terms_are_close(request: TermsAreClose, site: Participation) -> Counts:
    values = _by_term(_recorded(request.part, site), request.inputs)
    terms = [parse_term(term) for term in request.inputs.terms]
    cells = np.zeros((len(terms), len(terms)), np.int64)
    for index, (term, own) in enumerate(zip(terms, values, strict=True)):
        later = slice(index + 1, None)
        cells[index, later] = (values[later] != own).any(axis=1).sum(axis=1)
        cells[later, index] = (values[later] != 1 - own).any(axis=1).sum(axis=1)
        if term.is_indicator:
            levels = values[[other.is_indicator and other.name == term.name for other in terms]]
            cells[index, index] = (~levels.any(axis=0)).any(axis=0).sum()
    return Counts(cells=cells.reshape(-1, 1))


@answer.register
def _terms_lack_ties(request: TermsLackTies, site: Participation) -> Counts:
    _, shares = _recorded(request.part, site).columns.modes(request.inputs)
    return Counts(cells=((shares > TIED_SHARE) & (shares < 1)).sum(axis=1, keepdims=True))


def _recorded(part: Part, site: Participation) -> Rows:
    return Rows(site.imputer.with_commonest if site.imputer.is_needed else site.columns, site.index(part))


def _by_term(rows: Rows, inputs: Inputs) -> Floats:
    """Shape (terms, glands, patients)."""
    return rows.matrix(inputs).T.reshape(len(inputs.terms), inputs.glands, len(rows.index))
