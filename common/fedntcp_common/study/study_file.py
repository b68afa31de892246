"""The study file, of either type."""

from pathlib import Path

from fedntcp_common.io.settings import read_settings
from fedntcp_common.study.toxicity import ToxicityStudy

Study = ToxicityStudy


def read_study(path: Path) -> Study:
    return read_settings(path, ToxicityStudy)
