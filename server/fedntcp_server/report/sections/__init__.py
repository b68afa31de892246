"""The report's topics, in order. Each is a function from the results to a section."""

from collections.abc import Callable

from fedntcp_server.report.blocks import Section
from fedntcp_server.report.sections.calibration import calibration
from fedntcp_server.report.sections.clusters import dose_clusters
from fedntcp_server.report.sections.cohort import cohort
from fedntcp_server.report.sections.comparisons import comparisons
from fedntcp_server.report.sections.contours import (
    automatic_contours,
    contour_accuracy,
    segmentation_methods,
    segmentation_training,
)
from fedntcp_server.report.sections.curves import roc_and_decision_curves
from fedntcp_server.report.sections.flow import patient_flow
from fedntcp_server.report.sections.forests import between_sites
from fedntcp_server.report.sections.learning_curves import learning_curves
from fedntcp_server.report.sections.methods import methods
from fedntcp_server.report.sections.models import models
from fedntcp_server.report.sections.performance import at_threshold, performance, subgroups
from fedntcp_server.report.sections.repeats import over_repeats
from fedntcp_server.report.sections.tripod import reporting_guidelines
from fedntcp_server.report.sections.verdicts import verdicts
from fedntcp_server.report.sections.weighting import feature_weighting
from fedntcp_server.results import Results

SECTIONS: tuple[Callable[[Results], Section], ...] = (
    verdicts,
    patient_flow,
    automatic_contours,
    cohort,
    performance,
    between_sites,
    calibration,
    roc_and_decision_curves,
    at_threshold,
    over_repeats,
    subgroups,
    comparisons,
    dose_clusters,
    feature_weighting,
    learning_curves,
    models,
    methods,
    reporting_guidelines,
)
SEGMENTATION_SECTIONS = (contour_accuracy, patient_flow, segmentation_training, segmentation_methods)
