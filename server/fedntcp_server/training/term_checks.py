"""The checks for rare terms, made once for the models that share their terms."""

from fedntcp_common.procedures.term_checks import TermChecks, check_terms
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.consortium import Consortium


class CheckedInputs(dict[Inputs, TermChecks]):
    """Inputs are checked once in a run: for a network's plan or for the centroids, and then for training."""


async def term_checks_of(consortium: Consortium, inputs: Inputs) -> TermChecks:
    checked = consortium.shared(CheckedInputs)
    if (inputs := inputs.only(inputs.terms)) not in checked:
        checked[inputs] = await check_terms(consortium.federation, consortium.all_training, inputs)
    return checked[inputs]


def require_terms(consortium: Consortium, kept: Inputs, wanted: Inputs) -> None:
    if not kept.terms:
        raise FitError(
            f"fewer than {consortium.min_count} of the patients, or of those with one outcome, differ from the rest in "
            f"'{wanted.terms[0]}', so its sums would show them. Choose other predictors, or add patients"
        )
