"""`fedntcp.load_results`."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fedntcp.api.arguments import PathLike
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_server.outputs.results_folder import read_results
from fedntcp_server.results import Results

if TYPE_CHECKING:
    import pandas as pd


class Tables(dict[str, "pd.DataFrame"]):
    """By the name of the report's CSV file."""

    def __missing__(self, name: str) -> "pd.DataFrame":
        raise KeyError(f"This study has no table '{name}'. {suggest(name, self)}")

    def __eq__(self, other: object) -> bool:
        """Comparing two results must not compare DataFrames, which have no truth value."""
        return self is other

    def __repr__(self) -> str:
        return f"<tables: {', '.join(self)}>"


class StudyResults(Results):
    """What results.json holds, with its keys as attributes."""

    @classmethod
    def of(cls, results: Results) -> "StudyResults":
        return cls.model_construct(results.model_fields_set, **{key: getattr(results, key) for key in cls.model_fields})

    @cached_property
    def tables(self) -> Tables:
        """The report's CSV tables as DataFrames. A number that was withheld is NaN, and `reasons` says why."""
        import numpy as np
        import pandas as pd

        from fedntcp_server.report.csv_files import result_tables
        from fedntcp_server.report.views import Overview

        return Tables(
            (name, pd.DataFrame([[np.nan if cell is None else cell for cell in row] for row in rows], columns=header))
            for name, (header, rows) in result_tables(Overview(self)).items()
        )


def load_results(path: PathLike) -> StudyResults:
    """Read the results of a study, simulated or run between hospitals.

    Args:
        path: A results.json, or the folder that holds one.

    Returns:
        What the file holds, with its keys as attributes. `tables` has the report's tables as DataFrames.

    Example:
        >>> results = fedntcp.load_results("results")
        >>> results.sites["west"].n
        200
        >>> performance = results.tables["performance"]
        >>> performance.query("stage == 'external'")[["model", "n", "auc"]].round(1).head(1)
          model    n  auc
        0   dvh  200  0.8
    """
    try:
        return StudyResults.of(read_results(Path(path).expanduser()))
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Check the path.") from None
