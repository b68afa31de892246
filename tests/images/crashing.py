"""A task that workers can import."""

import os

from fedntcp_client.intake.exports.sources import Sources


def crash_on_p03(request: int, sources: Sources) -> str:
    if sources.patient_id == "p03":
        os._exit(1)
    print("a library's chatter")
    return f"{sources.patient_id} {1 / (request - int(sources.patient_id[1:]))}"
