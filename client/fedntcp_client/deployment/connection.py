"""The site's only network code: outbound HTTPS to the coordinator, through `HTTPS_PROXY` if that is set."""

import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, ProxyError, SSLError

from fedntcp_client.deployment.transfer import Transfer
from fedntcp_common.flower.node import CLOCK_TOLERANCE_S, Credentials
from fedntcp_common.flower.resumption import HEADER, TRANSFER_ROUTES
from fedntcp_common.flower.wire import MAX_BODY_BYTES, POLL_S, Route
from fedntcp_common.io.errors import InputError
from fedntcp_common.protocol.enrolment import Admission, Invitation
from fedntcp_common.protocol.tls import site_context

_CONNECT_S = 10
_REASON_LENGTH = 120
_PIECE_BYTES = 2**17
_FIRST_PIECE_BYTES = 2**12
# OpenSSL's numbers, for which Python has no names.
_NOT_YET_VALID, _EXPIRED = 9, 10
_NO_CHECK_TIME = 0x200000


class ProxyFailure(ConnectionError):
    pass


class NoAnswer(ConnectionError):
    """A server that is not running looks like this, and so does a firewall."""


class NotListening(NoAnswer):
    """The computer at the coordinator's address has said that no server runs there."""


class NoAnswerBehindProxy(NoAnswer, ProxyFailure):
    pass


class TlsFailure(ConnectionError):
    pass


class Refused(ConnectionError):
    """The coordinator was reached, and turned the call down."""


class Revoked(Refused):
    pass


class WrongClock(Refused):
    pass


class Connection:
    """Failures are `ConnectionError`s whose text gives the remedy."""

    def __init__(self, invitation: Invitation, timeout_s: float = 2 * POLL_S) -> None:
        self._address = invitation.address
        self.proxy: str | None = None
        """Host and port, without any password."""
        self.clock_ahead_s: float | None = None
        """Of the coordinator's, by its last response."""
        self._invitation = invitation
        self._timeout_s = timeout_s
        self._pool = self._pool_with(site_context(invitation))
        self._transfer: Transfer | None = None

    def _pool_with(self, tls: ssl.SSLContext) -> urllib3.PoolManager:
        proxy_url = None if proxy_bypass(self._address) else getproxies().get("https")
        if proxy_url is None:
            return urllib3.PoolManager(ssl_context=tls, maxsize=2)
        try:
            proxy = urllib3.util.parse_url(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
            login = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth) if proxy.auth else None)
            pool = urllib3.ProxyManager(proxy.url, proxy_headers=login, ssl_context=tls, maxsize=2)
        except HTTPError:
            raise InputError("HTTPS_PROXY is not a proxy's address. Write it as http://proxy.example:3128.") from None
        self.proxy = proxy.netloc
        return pool

    def post(self, route: str, body: bytes, credentials: Credentials) -> bytes:
        """A call that carries a message goes on over as many connections as it takes. Others are tried once."""
        if route in TRANSFER_ROUTES:
            return self._carry(route, body, credentials)
        headers, pieces = dict(credentials()), list[bytes]()
        if route == Route.HEARTBEAT and self._transfer:
            headers[HEADER] = self._transfer.position.to_header()
        if self._request(route, memoryview(body), headers, pieces.append, MAX_BODY_BYTES) is not None:
            raise Refused(self._refusal(HTTPStatus.ACCEPTED, b""))
        return b"".join(pieces)

    def _carry(self, route: str, body: bytes, credentials: Credentials) -> bytes:
        self._transfer = transfer = Transfer(route, len(body))
        while True:
            position = transfer.position
            rest = memoryview(body)[len(body) - position.body_bytes :]
            headers = {**credentials(), HEADER: position.to_header()}
            try:
                arrived = self._request(
                    route, rest, headers, transfer.receive, MAX_BODY_BYTES - position.received_bytes
                )
            except (Refused, TlsFailure):
                raise
            except ConnectionError as error:
                transfer.go_on_after(error)
                continue
            if arrived is None:
                return transfer.finish()
            if arrived > len(body):
                raise Refused(self._refusal(HTTPStatus.ACCEPTED, b""))
            transfer.go_on_from(arrived)

    def _request(
        self, route: str, body: memoryview, headers: Mapping[str, str], keep: Callable[[bytes], None], limit_bytes: int
    ) -> int | None:
        """One HTTP request. Passes the response to `keep`, or returns how many bytes of an unfinished call arrived."""
        # urllib3 gives each write, as a whole, only the time for connecting. Hence the pieces, and the longer time.
        connect_s = self._timeout_s if len(body) > _FIRST_PIECE_BYTES else min(self._timeout_s, _CONNECT_S)
        try:
            response = self._pool.request(
                "POST",
                f"https://{self._address}{route}",
                body=(bytes(body[start : start + _PIECE_BYTES]) for start in range(0, len(body), _PIECE_BYTES)),
                headers={**headers, "content-length": str(len(body))},
                timeout=urllib3.Timeout(connect=connect_s, read=self._timeout_s),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with response:
                self._note_clock(response.headers.get("date", ""))
                if not 0 <= _length(response) <= limit_bytes:
                    raise Refused(f"What answers at {self._address} sent a response of unknown or excessive size.")
                if response.status == HTTPStatus.OK:
                    _read(response, keep)
                    return None
                content = response.read(decode_content=False)
        except HTTPError as error:
            raise self._explained(error) from None
        if response.status == HTTPStatus.ACCEPTED and content.isdigit() and len(content) <= len(str(MAX_BODY_BYTES)):
            return int(content)
        if (response.status, content) == (HTTPStatus.FORBIDDEN, Admission.REVOKED.encode()):
            raise Revoked("The coordinator has revoked this site's key. Ask the coordinator why.")
        if response.status == HTTPStatus.UNAUTHORIZED and (problem := self.clock_problem()):
            raise WrongClock(problem)
        raise Refused(self._refusal(response.status, content))

    def clock_problem(self) -> str | None:
        if self.clock_ahead_s is None or abs(self.clock_ahead_s) <= CLOCK_TOLERANCE_S:
            return None
        side = "ahead of" if self.clock_ahead_s > 0 else "behind"
        return (
            f"This machine's clock is {_duration(abs(self.clock_ahead_s))} {side} the coordinator's; the limit is "
            f"{CLOCK_TOLERANCE_S} s. Switch on time synchronisation (NTP) on whichever is wrong."
        )

    def _ask_the_time(self) -> None:
        """A wrong clock puts a good certificate out of date. So overlook its dates for one call, which says nothing."""
        tls = site_context(self._invitation)
        tls.verify_flags |= _NO_CHECK_TIME
        self.clock_ahead_s = None
        with suppress(HTTPError), self._pool_with(tls) as pool:
            response = pool.request("HEAD", f"https://{self._address}/", timeout=_CONNECT_S, retries=False)
            self._note_clock(response.headers.get("date", ""))

    def _note_clock(self, date: str) -> None:
        try:
            self.clock_ahead_s = time.time() - parsedate_to_datetime(date).timestamp()
        except ValueError:
            self.clock_ahead_s = None

    def _refusal(self, status: int, content: bytes) -> str:
        if content == Admission.UNKNOWN.encode():
            return "The coordinator has not enrolled this site. Send it the file that `fedntcp site init` wrote."
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return f"{self._address} refused a call as too large. Install the coordinator's release of fedntcp."
        if status == HTTPStatus.NOT_FOUND:
            return f"What answers at {self._address} is not this version of fedntcp. Install the coordinator's release."
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.CONFLICT):
            return "The coordinator has restarted, so the exchange begins again."
        return f"{self._address} answered with HTTP status {status}. Ask the coordinator whether its server is running."

    def _explained(self, error: HTTPError) -> ConnectionError:
        cause = error.original_error if isinstance(error, ProxyError) else error
        if isinstance(cause, SSLError) and isinstance(cause.args[0], ssl.SSLCertVerificationError):
            if cause.args[0].verify_code in (_NOT_YET_VALID, _EXPIRED):
                self._ask_the_time()
                if problem := self.clock_problem():
                    return WrongClock(problem)
                return TlsFailure(
                    f"The certificate at {self._address} is out of date ({cause.args[0].verify_message}). Check this "
                    "machine's date, then ask the coordinator to renew the certificate."
                )
            return TlsFailure(
                f"The certificate at {self._address} is not the coordinator's ({cause.args[0].verify_message}). "
                "If a firewall inspects TLS, ask IT to exempt this address. If the coordinator has a new "
                "certificate, run `fedntcp site init` with its new invitation."
            )
        if isinstance(error, ProxyError):
            failure = NoAnswerBehindProxy if re.search(r"failed: 50[234]\b", str(cause)) else ProxyFailure
            return failure(
                f"The proxy {self.proxy} gave no connection to {self._address} ({_reason(cause)}). Check HTTPS_PROXY "
                "and its login, ask IT to allow this address, and ask whether the coordinator's server is running."
            )
        if isinstance(cause.__cause__, ConnectionRefusedError):
            return NotListening(
                f"No answer from {self._address} (connection refused). Ask whether the coordinator's server is "
                "running. If it is, ask IT to allow this address, or set HTTPS_PROXY."
            )
        return NoAnswer(
            f"No answer from {self._address} ({_reason(cause)}). Ask whether the coordinator's server is running, "
            "and whether the firewall allows outbound connections to it. Behind a proxy, set HTTPS_PROXY."
        )


def _duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2.5 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def _read(response: urllib3.BaseHTTPResponse, keep: Callable[[bytes], None]) -> None:
    """A break loses the piece that is being read, so the pieces grow only as the connection proves itself."""
    size_bytes = _FIRST_PIECE_BYTES
    while piece := response.read(size_bytes, decode_content=False):
        keep(piece)
        size_bytes = min(size_bytes + size_bytes // 16, _PIECE_BYTES)


def _length(response: urllib3.BaseHTTPResponse) -> int:
    return -1 if response.length_remaining is None else response.length_remaining


def _reason(error: BaseException) -> str:
    """The system's own words, without urllib3's layers around them. They may quote whatever answered."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    words = (error.strerror if isinstance(error, OSError) else None) or str(error)
    return "".join(filter(str.isprintable, words))[:_REASON_LENGTH]
