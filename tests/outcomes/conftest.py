import json

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def reference(shared_data):
    return json.loads((shared_data / "cohorts/reference.json").read_text())


@pytest.fixture(scope="session")
def cohort(shared_data):
    return lambda name: pd.read_csv(shared_data / "cohorts" / name)
