"""Made-up hospitals with a table each."""

import socket
import zlib

import numpy as np


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def write_site(folder, patients=120):
    """A site named after its folder. Returns the site file."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32(folder.name.encode()))
    doses_gy, ages = random.uniform(10, 60, patients), random.normal(60, 10, patients)
    events = random.random(patients) < 1 / (1 + np.exp(3.5 - 0.06 * doses_gy - 0.02 * ages))
    rows = [f"MARKER{n},{doses_gy[n]:.2f},{ages[n]:.0f},{int(events[n])}" for n in range(patients)]
    (folder / "clinical.csv").write_text("\n".join(["patient_id,Parotids.Dmean,age,xerostomia", *rows]) + "\n")
    (folder / "site.toml").write_text(
        f'name = "{folder.name}"\nclinical = "clinical.csv"\nsynthetic = true\n'
        'columns."Parotids.Dmean" = { dose = "eqd2", alpha_beta_gy = 3 }\n'
    )
    return folder / "site.toml"
