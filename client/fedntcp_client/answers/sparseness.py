"""The site's counts for the blinded checks on terms that few patients have."""

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.participation import Participation
from fedntcp_common.privacy import SPIKE_SHARE
from fedntcp_common.protocol.request import Counts
from fedntcp_common.protocol.sparseness import IndicatorsAreClose, TermsAreSparse, TermsLackSpikes
from fedntcp_common.terms import parse_term


@answer.register
def _terms_are_sparse(request: TermsAreSparse, site: Participation) -> Counts:
    rows, inputs = site.rows(request.part), request.inputs
    values = rows.matrix(inputs).T.reshape(len(inputs.terms), inputs.glands, len(rows.index))
    modes, _ = site.columns.modes(inputs)
    # A 0/1 term can be mostly 0 at one site and mostly 1 at another, and is then common in the sum.
    usual_values = (0, 1, np.where(modes == 1, 0, modes)[..., None])
    outcome = site.outcome[rows.index]
    groups = (~outcome, outcome) if request.by_outcome else (True,)
    differing = ((values != usual).any(axis=1) for usual in usual_values)
    return Counts(cells=np.column_stack([(own & group).sum(axis=1) for own in differing for group in groups]))


@answer.register
def _indicators_are_close(request: IndicatorsAreClose, site: Participation) -> Counts:
    values = site.rows(request.part).matrix(request.inputs.sides()[0])
    carriers = values.sum(axis=0)
    differing = carriers[:, None] + carriers - 2 * values.T @ values
    names = np.array([parse_term(term).name for term in request.inputs.terms])
    first_level = (values @ (names[:, None] == names) == 0).sum(axis=0)
    cells = np.triu(differing, 1) + np.tril(len(values) - differing, -1) + np.diag(first_level)
    return Counts(cells=cells.astype(np.int64).reshape(-1, 1))


@answer.register
def _terms_lack_spikes(request: TermsLackSpikes, site: Participation) -> Counts:
    _, shares = site.columns.modes(request.inputs)
    return Counts(cells=((shares > SPIKE_SHARE) & (shares < 1)).sum(axis=1, keepdims=True))
