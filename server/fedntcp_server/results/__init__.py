"""The content of results.json. The report is drawn from this alone.

A value that is withheld or undefined is null, and the `reasons` beside it say why under the value's name.
"""

from fedntcp_server.results.cohort import CohortRow, CohortTable, Correlations, Pool, SiteResult, Summary
from fedntcp_server.results.metrics import (
    CalibrationCurve,
    CalibrationGroup,
    Comparison,
    Confusion,
    DecisionCurve,
    Incidence,
    IncidenceCurve,
    MetaAnalysis,
    MetaName,
    Metrics,
    PairedTest,
    Quartiles,
    Repeats,
    RiskGroupCurve,
    RocCurve,
    Stage,
)
from fedntcp_server.results.models import (
    AssumptionTest,
    Candidate,
    CompetingFit,
    FitDetails,
    ModelResult,
    NcaDetails,
    NetworkFit,
    SelectionStep,
    Tuning,
    ValidationFits,
)
from fedntcp_server.results.record import STAGES, Interval, Record, Role, StageName
from fedntcp_server.results.study import Caution, OrganAccuracy, Results, SegmentationResult
from fedntcp_server.results.survey import Survey

__all__ = [
    "STAGES",
    "AssumptionTest",
    "CalibrationCurve",
    "CalibrationGroup",
    "Candidate",
    "Caution",
    "CohortRow",
    "CohortTable",
    "Comparison",
    "CompetingFit",
    "Confusion",
    "Correlations",
    "DecisionCurve",
    "FitDetails",
    "Incidence",
    "IncidenceCurve",
    "Interval",
    "MetaAnalysis",
    "MetaName",
    "Metrics",
    "ModelResult",
    "NcaDetails",
    "NetworkFit",
    "OrganAccuracy",
    "PairedTest",
    "Pool",
    "Quartiles",
    "Record",
    "Repeats",
    "Results",
    "RiskGroupCurve",
    "RocCurve",
    "Role",
    "SegmentationResult",
    "SelectionStep",
    "SiteResult",
    "Stage",
    "StageName",
    "Summary",
    "Survey",
    "Tuning",
    "ValidationFits",
]
