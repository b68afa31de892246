"""An honest study against real gates, with a coordinator that tries something else before some of its rounds."""

from dataclasses import dataclass, field

from federations import write_sites, write_study
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.wire import decode, encode
from fedntcp_common.protocol.rounds import Round, RoundReply, round_digest
from fedntcp_common.study.study_file import read_study
from fedntcp_server.run import run_study


@dataclass
class Attempt:
    """What became of one dishonest round, at each site that it asked."""

    replies: dict = field(default_factory=dict)
    events: dict = field(default_factory=dict)
    """The last in each ledger."""

    @property
    def reasons(self):
        """Why the sites refused. It fails unless nothing but the refusal left each of them."""
        assert self.replies, "the attack found no round to alter"
        for site, reply in self.replies.items():
            assert reply.model_dump(exclude_defaults=True).keys() == {"refusal"}, f"site {site} answered"
            assert (self.events[site]["kind"], self.events[site]["code"]) == ("refused", reply.refusal.name)
        return {event.get("why", event["code"]) for event in self.events.values()}


class Sites:
    """A link to them, too. An attack takes a round and a site's earlier rounds, and gives another round or None."""

    def __init__(self, folder, table, body, site_extra=""):
        self.folder, self.files = folder, write_sites(folder, table, site_extra)
        self.study = read_study(write_study(folder, body))
        self.restart()
        roster = {name: site.keys.mask.public_key().public_bytes_raw() for name, site in self.approvals.items()}
        for site in self.approvals.values():
            site.approve(self.study, cohort_for(site.site, self.study), roster)
        self.rounds = {name: [] for name in self.files}
        self._attacks, self._attempts = {}, {}

    def restart(self):
        self.approvals = {name: Approvals(path) for name, path in self.files.items()}
        self.gates = {name: Gate(site) for name, site in self.approvals.items()}

    def run(self, out="out"):
        return run_study(self.study, self, list(self.files), self.folder / out)

    def attacked(self, attacks):
        """Each attack is made once, at the first round that it alters. The honest round follows, and must pass."""
        self._attacks, self._attempts = dict(attacks), {name: Attempt() for name in attacks}
        self.results = self.run()
        return self._attempts

    def exchange(self, payloads):
        batches = {site: decode(payload, Round) for site, payload in payloads.items()}
        for name, attack in list(self._attacks.items()):
            for site, batch in batches.items():
                if (altered := attack(batch, self.rounds[site])) and asks(altered, site):
                    self._attempts[name].replies[site] = decode(self.handle(site, sealed(altered)), RoundReply)
                    self._attempts[name].events[site] = self.approvals[site].ledger.entries()[-1].event
                    self._attacks.pop(name, None)
        for site, batch in batches.items():
            self.rounds[site].append(batch)
        return {site: self.handle(site, payload) for site, payload in payloads.items()}

    def handle(self, site, payload):
        return self.gates[site].handle(payload)


def asks(batch, site):
    return any(site in batch.sites_behind(request.part.sites) for request in batch.requests)


def sealed(batch):
    """As the coordinator would send this round."""
    plain = encode(changed(batch, totals=(), digest_without_totals=None))
    return encode(changed(batch, digest_without_totals=round_digest(plain))) if batch.totals else plain


def changed(message, **fields):
    return message.model_copy(update=fields)


def on_request(kind, alter, where=lambda request: True):
    """An attack that sends only the first such request of a round, altered."""

    def attack(batch, earlier):
        found = (request for request in batch.requests if request.kind == kind and where(request))
        return next((changed(batch, requests=(alter(request),)) for request in found), None)

    return attack
