"""The site's only network code: outbound HTTPS to the coordinator, through `HTTPS_PROXY` if that is set."""

import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, ProxyError, SSLError

from fedntcp_common.enrolment import Admission, Invitation
from fedntcp_common.errors import InputError
from fedntcp_common.flower.node import CLOCK_TOLERANCE_S
from fedntcp_common.flower.wire import MAX_BODY_BYTES, POLL_S

# OpenSSL's numbers, for which Python has no names.
_NOT_YET_VALID, _EXPIRED = 9, 10
_NO_CHECK_TIME = 0x200000


class ProxyFailure(ConnectionError):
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
        self._timeout = urllib3.Timeout(connect=min(timeout_s, 10), read=timeout_s)
        self._pool = self._pool_with(invitation.tls_context())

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

    def post(self, route: str, body: bytes, headers: Mapping[str, str]) -> bytes:
        try:
            response = self._pool.request(
                "POST",
                f"https://{self._address}{route}",
                body=body,
                headers=headers,
                timeout=self._timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with response:
                if not 0 <= _length(response) <= MAX_BODY_BYTES:
                    raise Refused(f"What answers at {self._address} sent a response of unknown or excessive size.")
                content = response.read(decode_content=False)
        except HTTPError as error:
            raise self._explained(error) from None
        self._note_clock(response.headers.get("date", ""))
        if (response.status, content) == (HTTPStatus.FORBIDDEN, Admission.REVOKED.encode()):
            raise Revoked("The coordinator has revoked this site's key. Ask the coordinator why.")
        if response.status == HTTPStatus.UNAUTHORIZED and (problem := self.clock_problem()):
            raise WrongClock(problem)
        if response.status != HTTPStatus.OK:
            raise Refused(self._refusal(response.status, content))
        return content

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
        tls = self._invitation.tls_context()
        tls.verify_flags |= _NO_CHECK_TIME
        self.clock_ahead_s = None
        with suppress(HTTPError), self._pool_with(tls) as pool:
            response = pool.request("HEAD", f"https://{self._address}/", timeout=self._timeout, retries=False)
            self._note_clock(response.headers.get("date", ""))

    def _note_clock(self, date: str) -> None:
        try:
            self.clock_ahead_s = time.time() - parsedate_to_datetime(date).timestamp()
        except ValueError:
            self.clock_ahead_s = None

    def _refusal(self, status: int, content: bytes) -> str:
        if content == Admission.UNKNOWN.encode():
            return "The coordinator has not enrolled this site. Send it the file that `fedntcp site init` wrote."
        if status == HTTPStatus.NOT_FOUND:
            return f"What answers at {self._address} is not this version of fedntcp. Install the coordinator's version."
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
                f"The certificate at {self._address} is not the coordinator's ({cause.args[0].verify_message}). "
                "If a firewall inspects TLS, ask IT to exempt this address. If the coordinator has a new "
                "certificate, run `fedntcp site init` with its new invitation."
            )
        if isinstance(error, ProxyError):
            return ProxyFailure(
                f"The proxy {self.proxy} gave no connection to {self._address} ({_reason(cause)}). Check HTTPS_PROXY "
                "and its login, ask IT to allow this address, and ask whether the coordinator's server is running."
            )
        return ConnectionError(
            f"No answer from {self._address} ({_reason(cause)}). Ask whether the coordinator's server is running, "
            "and whether the firewall allows outbound connections to it. Behind a proxy, set HTTPS_PROXY."
        )


def _duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2.5 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def _length(response: urllib3.BaseHTTPResponse) -> int:
    return -1 if response.length_remaining is None else response.length_remaining


def _reason(error: BaseException) -> str:
    """The system's own words, without urllib3's layers around them."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
