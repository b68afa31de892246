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
    MetaAnalysis,
    Metrics,
    PairedTest,
    Quartiles,
    Repeats,
    RocCurve,
    Stage,
)
from fedntcp_server.results.models import (
    Candidate,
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

__all__ = [
    "STAGES",
    "CalibrationCurve",
    "CalibrationGroup",
    "Candidate",
    "Caution",
    "CohortRow",
    "CohortTable",
    "Comparison",
    "Confusion",
    "Correlations",
    "DecisionCurve",
    "FitDetails",
    "Interval",
    "MetaAnalysis",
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
    "RocCurve",
    "Role",
    "SegmentationResult",
    "SelectionStep",
    "SiteResult",
    "Stage",
    "StageName",
    "Summary",
    "Tuning",
    "ValidationFits",
]
