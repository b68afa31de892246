"""Training and judging the approved segmentation network, and counting automatic contours."""

from collections import Counter, defaultdict

import numpy as np

from fedntcp_client.answers.dispatch import answer
from fedntcp_client.answers.networks import round_random, weighted_change
from fedntcp_client.records.group_sizes import note_sizes
from fedntcp_client.segmentation.scan import Scan
from fedntcp_client.study.participation import Participation
from fedntcp_common.protocol.requests.networks import WeightChange
from fedntcp_common.protocol.requests.segmentation import (
    AutomaticCounts,
    ContourAccuracy,
    ContourStep,
    CountAutomatic,
    JudgeContours,
    OrganVolumes,
    VolumeSums,
)
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError
from fedntcp_common.segmentation.model import SegmentationSpec
from fedntcp_common.study.privacy import unless_small


@answer.register
def _volumes(request: OrganVolumes, site: Participation) -> VolumeSums:
    spec, scans = _segmentation(site)
    if request.organs != len(spec.organs):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    taught = _taught(scans, site.min_count)
    patients = len(scans) * np.isin(spec.organs, list(taught))
    logs = [np.log(taught.get(organ, [1.0])) for organ in spec.organs]
    sums, squares = patients * np.array([(own.mean(), np.square(own).mean()) for own in logs]).T
    return VolumeSums(patients=patients.astype(float), sums=sums, squares=squares)


@answer.register
def _step(request: ContourStep, site: Participation) -> WeightChange:
    from fedntcp_client.networks.descent import OptimiserStore
    from fedntcp_client.segmentation.training import LocalSegmentation

    spec, scans = _segmentation(site)
    if request.round >= spec.rounds or request.patients < len(scans):
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    if not (taught := _taught(scans, site.min_count)):
        return WeightChange(share=0, loss=0, change=np.zeros(request.shapes()["change"], np.float32))
    samples = [scan.sample.path for scan in scans if taught.keys() & scan.volumes_cc.keys()]
    mean_cc = {organ: float(np.mean(own)) for organ, own in taught.items()}
    store = OptimiserStore(site.folder / "optimiser", request.fit, request.round)
    rng = round_random(site, request.round)
    loss, change = LocalSegmentation(spec, samples, mean_cc).train(request.weights, rng, store)
    share = len(scans) / request.patients  # that of the samples would count the patients who lack the organs
    return weighted_change(loss, change, share, len(request.part.sites))


@answer.register
def _judge(request: JudgeContours, site: Participation) -> ContourAccuracy:
    from fedntcp_client.segmentation.judging import judge_site

    spec, scans = _segmentation(site)
    if request.model.layout != spec.layout:
        raise RefusalError(RefusalCode.OUTSIDE_STUDY)
    return judge_site(request.model, scans, site.site_file, site.min_count)


@answer.register
def _count(request: CountAutomatic, site: Participation) -> AutomaticCounts:
    assert site.study.contours, "the budget has this request only then"
    counts = Counter(organ for organs in site.cohort.automatic for organ in organs)
    organs = site.study.contours.model.layout.organs
    return AutomaticCounts(organs={organ: unless_small(counts[organ], site.min_count) for organ in organs})


def _segmentation(site: Participation) -> tuple[SegmentationSpec, tuple[Scan, ...]]:
    spec, scans = site.approval.study.segmentation, site.cohort.scans
    assert spec and scans, "the budget has these requests only then"
    return spec, scans


def _taught(scans: tuple[Scan, ...], min_count: int) -> dict[str, list[float]]:
    """Each organ's volumes in cc. What a site says of an organ that few patients have would describe those few."""
    volumes_cc = defaultdict(list)
    for scan in scans:
        for organ, volume_cc in scan.volumes_cc.items():
            volumes_cc[organ].append(volume_cc)
    note_sizes(len(own) for own in volumes_cc.values() if len(own) >= min_count)
    return {organ: own for organ, own in volumes_cc.items() if len(own) >= min_count}
