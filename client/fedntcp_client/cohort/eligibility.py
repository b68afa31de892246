"""Which patients meet the study's `include`. Nothing else is read of those who do not."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedntcp_client.cohort.absent_columns import is_from_images
from fedntcp_client.cohort.predictor_columns import read_predictor
from fedntcp_client.cohort.screening import Screening
from fedntcp_client.intake.clinical_table import ClinicalTable, TableColumn
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.intake.tables.codes import yes_or_no
from fedntcp_common.io.errors import InputError, abridged, shortened
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.study.eligibility import Criterion
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.variables.declarations import Predictor, Variable

Measure = Callable[[ClinicalTable, list[Predictor]], dict[Predictor, Floats]]
"""Computes dose features from the images of those who are still included, and excludes those for whom it cannot."""


def select_eligible(
    site: SiteFile,
    clinical: ClinicalTable,
    needs: DataNeeds,
    screening: Screening,
    absent: tuple[str, ...],
    measure: Measure,
) -> ClinicalTable:
    """The table, with the cells of the ineligible patients empty.

    One criterion that fails makes a patient ineligible. Otherwise, one that cannot be judged excludes the patient.
    """
    earlier = len(clinical.notes)
    imaged = [own for own in needs.include if is_from_images(clinical, site, own.predictor)]
    waiting, columns = [own for own in needs.include if own not in imaged and own.name not in absent], []
    while waiting:  # a column's faults may all lie with patients whom another criterion rules out
        faults = {}
        for criterion in waiting:
            try:
                columns.append(_apply(criterion, clinical.without(screening.ineligible), site, needs, screening))
            except InputError as error:
                faults[criterion] = error
        if len(faults) == len(waiting):
            raise faults[waiting[0]]
        waiting = list(faults)
    for column in columns:
        screening.exclude_invalid(column)
        screening.exclude_empty(column, ExclusionReason.UNKNOWN_ELIGIBILITY)
    for name in (own.name for own in needs.include if own.name in absent):
        screening.exclude_all(ExclusionReason.UNKNOWN_ELIGIBILITY, f"the table has no column '{name}'")
    if imaged and screening.included():
        found = measure(clinical.without(screening.ineligible), [own.predictor for own in imaged])
        for criterion in imaged:
            values = found[criterion.predictor]
            screening.rule_out(~criterion.is_met(values, Variable()) & ~np.isnan(values))
    if needs.include and not (screening.included() or needs.is_survey):
        cause = f"no patient meets the study's criteria ({abridged(own.text for own in needs.include)})."
        remedy = "Check that their columns are filled in, with the study's units and codes."
        raise InputError(" ".join([f"{clinical.table.source}: {cause}", remedy, *clinical.notes[earlier:]]))
    return clinical.without(screening.ineligible)


def _apply(
    criterion: Criterion, clinical: ClinicalTable, site: SiteFile, needs: DataNeeds, screening: Screening
) -> TableColumn:
    name, variable = criterion.name, needs.variables.get(criterion.name, Variable())
    if undeclared := not (variable.levels or criterion.is_numeric):
        if len(answers := yes_or_no(criterion.values)) == len(criterion.values):
            criterion, undeclared = replace(criterion, values=tuple(map(str, answers.values()))), False
        else:
            variable = Variable.model_construct(levels=clinical.categories(name, criterion.values))
    own_needs = replace(needs, variables=needs.variables | {name: variable}, optional=frozenset([criterion.predictor]))
    column = read_predictor(clinical, site, own_needs, criterion.predictor)
    known = ~np.isnan(column.values)
    meets = criterion.is_met(column.values, variable)
    screening.rule_out(known & ~meets)
    others = Counter(column.values[known & (meets == (criterion.sign == "!="))].tolist()) if undeclared else Counter()
    if others and variable.levels:
        listed = abridged(f"'{shortened(variable.levels[int(at)], 30)}' ({n})" for at, n in others.most_common())
        clinical.notes.append(
            f"For '{criterion.text}', these values of column '{column.header}' count as different: {listed}. If one "
            f'means the same, map the column\'s codes under [columns."{name}"] in the site file.'
        )
    return column
