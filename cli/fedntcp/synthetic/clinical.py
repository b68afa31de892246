"""A simulated patient's row of the clinical table, with outcomes drawn from known dose-responses."""

import math
from datetime import date, timedelta

import numpy as np

XEROSTOMIA_COEFFICIENTS = {
    "intercept": -6.0,
    "Parotids.Dmean": 0.13,
    "Glnd_Submands.Dmean": 0.02,
    "baseline_dryness": 1.0,
    "age": 0.01,
}
"""Of the log odds. Doses are EQD2 in Gy, with α/β = 3 Gy."""

_FIRST_TREATMENT, _LAST_CONTACT = date(2012, 1, 1), date(2023, 12, 31)
_DAYS_A_YEAR = 365.25

_Row = dict[str, int | str]


def draw_baseline(rng: np.random.Generator, parotids_gy: float, submandibulars_gy: float) -> _Row:
    """Xerostomia, and the columns of the demo's study."""
    age, baseline_dryness = int(np.clip(rng.normal(61, 9), 30, 88)), int(rng.random() < 0.25)
    values = {"intercept": 1.0, "age": age, "baseline_dryness": baseline_dryness}
    values |= {"Parotids.Dmean": parotids_gy, "Glnd_Submands.Dmean": submandibulars_gy}
    return {
        "xerostomia": _event(rng, sum(XEROSTOMIA_COEFFICIENTS[name] * value for name, value in values.items())),
        "age": age,
        "sex": "F" if rng.random() < 0.3 else "M",
        "chemotherapy": int(rng.random() < 0.6),
        "baseline_dryness": baseline_dryness,
    }


def draw_details(rng: np.random.Generator, xerostomia: bool, mandible_gy: float) -> _Row:
    """The other columns of the ready studies: the grades behind `xerostomia`, `orn`, and covariates."""
    grades = rng.integers(0, 3 if xerostomia else 2, 3)
    if xerostomia:
        grades[rng.integers(3)] = rng.integers(2, 4)
    smoking, extractions, port, cetuximab = (int(rng.random() < share) for share in (0.4, 0.45, 0.3, 0.5))
    return {
        **{f"xerostomia_{month}m": int(grade) for month, grade in zip((6, 9, 12), grades, strict=True)},
        "orn": _event(rng, -3.8 + 0.12 * mandible_gy + 1.0 * extractions + 0.5 * smoking),
        "smoking": smoking,
        "extractions": extractions,
        "port": port,
        "cetuximab": cetuximab,
        "race": str(rng.choice(["white", "other"], p=[0.7, 0.3])),
        "technique": str(rng.choice(["IMRT", "CRT"], p=[0.75, 0.25])),
        "tumour_site": str(rng.choice(["oropharynx", "hypopharynx", "larynx"], p=[0.5, 0.25, 0.25])),
        "t_stage": int(rng.integers(1, 5)),
        "n_stage": int(rng.integers(0, 4)),
        "zubrod": int(rng.integers(0, 2)),
    }


def draw_follow_up(rng: np.random.Generator, orn: bool, mandible_gy: float, years_until_lost: float) -> _Row:
    """Dates and a status. `orn` says who would get osteoradionecrosis, unless lost or dead before it."""
    treated = _FIRST_TREATMENT + timedelta(int(rng.integers(int(8 * _DAYS_A_YEAR))))
    years = (
        rng.exponential(years_until_lost),
        rng.weibull(1.3) * math.exp(2.4 - 0.05 * mandible_gy),
        rng.exponential(16),
    )
    lost, onset, death = (treated + timedelta(30 + round(own * _DAYS_A_YEAR)) for own in years)
    last_contact = min(lost, death, _LAST_CONTACT)
    has_orn, died = orn and onset <= last_contact, death == last_contact
    return {
        "radiotherapy_end": treated.isoformat(),
        "orn_date": onset.isoformat() if has_orn else "",
        "death_date": death.isoformat() if died else "",
        "last_contact": last_contact.isoformat(),
        "orn_status": 1 if has_orn else 2 if died else 0,
    }


def draw_dysphagia(rng: np.random.Generator, submandibulars_gy: float, chemotherapy: bool) -> _Row:
    """A grade from 0 to 3, with proportional odds."""
    severity = 0.08 * submandibulars_gy + 0.7 * chemotherapy + rng.logistic()
    return {"dysphagia_grade": int(np.searchsorted((3.0, 4.5, 6.0), severity))}


def _event(rng: np.random.Generator, log_odds: float) -> int:
    return int(rng.random() < 1 / (1 + math.exp(-log_odds)))
