"""Short names for the dozens of cluster sizes that a study can have."""

import re
from collections.abc import Iterable
from itertools import groupby

_CLUSTER = re.compile(r"(.+\.cluster\d_)(\d+)")
_SHORTEST_RUN = 3


def with_cluster_runs(names: Iterable[str]) -> list[str]:
    """Neighbours with successive thresholds become one entry, such as 'Parotid_L.cluster1_20 to 35'."""

    def run_of(numbered: tuple[int, str]) -> tuple[str, int]:
        index, name = numbered
        return (match[1], int(match[2]) - index) if (match := _CLUSTER.fullmatch(name)) else (name, index)

    entries = []
    for _, members in groupby(enumerate(names), run_of):
        run = [name for _, name in members]
        entries += run if len(run) < _SHORTEST_RUN else [f"{run[0]} to {run[-1].rpartition('_')[2]}"]
    return entries
