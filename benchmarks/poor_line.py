"""One masked round of 24 MB each way, with real processes, while one of three sites is behind a poor line.

    python benchmarks/poor_line.py [--mb 24] [--mbit-s 1] [--round-trip-ms 0] [--reset-every-s 10] [--limit-s 900]

It fails unless the round ends in time with the right sum, and each site has answered just once.
"""

import argparse
import logging
import sys
import time

import numpy as np

from deployment import HERE, SITES, approved, peak_mb
from fedntcp_common.protocol.enrolment import split_address
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.study.study_file import read_study
from fedntcp_server.deployment.host import hosting
from fedntcp_server.deployment.state import CoordinatorState
from fedntcp_server.federation.federation import Federation
from fedntcp_server.federation.joining import convene
from no_training import NoTraining
from relay import HOST, Relay, add_line_options

PRELUDE = f"import sys; sys.path.append({str(HERE)!r}); import no_training\n"
# The invitation gives all sites one address, so this site's connections are turned to the relay as they are made.
DETOUR = """
import urllib3.util.connection as sockets
connect = sockets.create_connection
sockets.create_connection = lambda _, *args, **options: connect({address!r}, *args, **options)
"""


def measure(mb, limit_s, **line):
    with approved() as deployment, Relay(split_address(deployment.address)[1], **line) as relay:
        distant = deployment.start_site(SITES[0], PRELUDE + DETOUR.format(address=(HOST, relay.port)))
        for site in SITES[1:]:
            deployment.start_site(site, PRELUDE)
        state = CoordinatorState(deployment.folder / "coordinator" / "coordinator.state")
        study = read_study(deployment.folder / "coordinator" / "study.toml")
        weights = np.random.default_rng(0).standard_normal(round(mb * 1e6 / 4), np.float32)
        start = time.monotonic()

        def watch(owing):
            host.look_who_is_online()
            if time.monotonic() - start > limit_s:
                sys.exit(f"Still waiting for {', '.join(owing)}. The site's log:\n{distant.log.read_text()}")

        with hosting(state) as host:
            federation = Federation(host.link(state.enrolled(), watch), study.fingerprint)
            federation.run(convene(study, federation, SITES))
            start = time.monotonic()
            total = federation.run(federation.total(NoTraining(part=Part(sites=SITES), weights=weights)))
            elapsed_s = time.monotonic() - start
        assert np.allclose(total.weights / len(SITES), weights + 1, atol=1e-3)
        for site in SITES:
            assert sum(NoTraining.kind in event["requests"] for event in deployment.events(site, "replied")) == 1
        down_mb, up_mb = (relay.carried_bytes[direction] / 1e6 for direction in ("down", "up"))
        print(f"The site's log:\n{distant.log.read_text()}")
        print(
            f"A round of {mb:g} MB took {elapsed_s:.1f} s; the rate alone needs {2 * 8 * mb / relay.mbit_s:.1f} s. The "
            f"relay carried {down_mb:.1f} MB to the site and {up_mb:.1f} MB from it, and reset {relay.resets} "
            f"connections. Peak memory: {peak_mb('self'):.0f} MB, the site {peak_mb(distant.pid):.0f} MB."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mb", type=float, default=24)
    parser.add_argument("--limit-s", type=float, default=900)
    add_line_options(parser)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s coordinator: %(message)s", datefmt="%X")
    measure(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
