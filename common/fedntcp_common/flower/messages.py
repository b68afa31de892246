"""Opaque payloads as Flower messages, and the site's `ClientApp`."""

import logging
import time
from collections.abc import Callable

from flwr.app import ConfigRecord, Context, Error, Metadata, RecordDict
from flwr.app import Message as Message
from flwr.app.message.message import make_message
from flwr.clientapp import ClientApp as ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import MAX_MESSAGE_BYTES

ACTION = "fedntcp"
_MESSAGE_TYPE = f"query.{ACTION}"
_PAYLOAD = "payload"
_LIFETIME_S = 30 * 24 * 3600.0  # a paused study waits for its sites; Flower's default is 12 hours
_UNANSWERED = "A message could not be answered. The coordinator is told only that."

FlowerGrid = Grid
"""Flower's name for the connection to all nodes. Elsewhere in fedntcp a grid is one of voxels."""

log = logging.getLogger(__name__)


def request_message(payload: bytes, run_id: int, node_id: int) -> Message:
    # Without explicit metadata, Flower takes the run from a process-wide variable.
    metadata = Metadata(
        run_id=run_id,
        message_id="",
        src_node_id=SUPERLINK_NODE_ID,
        dst_node_id=node_id,
        reply_to_message_id="",
        group_id="",
        created_at=time.time(),
        ttl=_LIFETIME_S,
        message_type=_MESSAGE_TYPE,
    )
    return make_message(metadata, _content(payload))


def with_payload(message: Message, payload: bytes) -> Message:
    return make_message(message.metadata, _content(payload))


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id  # as Flower's own grids do; there is no setter


def payload_of(message: Message) -> bytes | None:
    """None for an error, and for a message of any other type or shape than ours."""
    if message.has_error() or message.metadata.message_type != _MESSAGE_TYPE or list(message.content) != [_PAYLOAD]:
        return None
    record = message.content[_PAYLOAD]
    payload = record.get(_PAYLOAD) if len(record) == 1 else None
    return payload if isinstance(payload, bytes) else None


def client_app(handle: Callable[[bytes], bytes]) -> ClientApp:
    """A site: one action, which passes the payload to `handle`."""
    app = ClientApp()

    @app.query(ACTION)
    def _(message: Message, context: Context) -> Message:
        payload = payload_of(message)
        if payload is None:
            raise InputError("It is not a fedntcp request.")
        reply = handle(payload)
        if len(reply) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"The reply has {len(reply) / 2**20:.0f} MiB, and the limit is {MAX_MESSAGE_BYTES // 2**20} MiB. "
                "Ask the coordinator for a study with fewer or smaller models."
            )
        return Message(_content(reply), reply_to=message)

    return app


def answer(app: ClientApp, message: Message) -> Message:
    """Run the app. Flower would send an exception's text, which can name a patient; it goes to the site's log."""
    context = Context(message.metadata.run_id, message.metadata.dst_node_id, {}, RecordDict(), {})
    try:
        return app(message, context)
    except InputError as error:
        log.error("%s %s", _UNANSWERED, error)
    except Exception:
        log.exception(_UNANSWERED)
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, ""), reply_to=message)


def _content(payload: bytes) -> RecordDict:
    return RecordDict({_PAYLOAD: ConfigRecord({_PAYLOAD: payload})})
