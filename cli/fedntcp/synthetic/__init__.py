"""Simulated hospitals, written as real DICOM-RT files."""

from fedntcp.synthetic.hospitals import SyntheticStudy, write_hospitals

__all__ = ["SyntheticStudy", "write_hospitals"]
