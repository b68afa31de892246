"""Simulated cohorts with small hospitals."""

import json

import numpy as np

from federations import made_up_cohort

SIZES = {"north": 90, "south": 70, "east": 34, "bay": 9, "cove": 2}
SMALL = ["east", "bay", "cove"]
PREDICTORS = ["dose", "age", "smoker"]


def groups(**members):
    listed = ", ".join(f"{name} = {json.dumps(list(own))}" for name, own in members.items())
    return f"site_groups = {{ {listed} }}\n"


def with_small_hospitals(sizes=SIZES, seed=0):
    """Bay has one event, and cove has none."""
    table = made_up_cohort(sizes, seed)
    table.loc[table.site.isin(["bay", "cove"]), "outcome"] = 0
    table.loc[np.flatnonzero(table.site == "bay")[:1], "outcome"] = 1
    return table


def as_one_site(table, members=SMALL, name="small"):
    return table.assign(site=table.site.replace(dict.fromkeys(members, name)))
