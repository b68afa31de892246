"""A poor line on loopback: a TCP relay that limits the rate, delays, and resets its connections.

    python benchmarks/relay.py LISTEN_PORT TARGET_PORT [--mbit-s 1] [--round-trip-ms 0] [--reset-every-s 10]

The rate holds for each direction, and all connections share it. The delay applies to data, not to TCP's handshake.
"""

import argparse
import asyncio
import math
import socket
import struct
import threading
import time
from contextlib import suppress

HOST = "127.0.0.1"
SLICE_S = 0.01
"""How much of the line's time one read may take, so that connections share it."""
MAX_READ_BYTES = 2**18
IN_FLIGHT_READS = 256


class Relay:
    """Runs in a thread for the length of a `with` block. Its settings may be changed meanwhile."""

    def __init__(self, target_port, *, port=0, mbit_s=math.inf, round_trip_ms=0, reset_every_s=math.inf):
        self.mbit_s = mbit_s
        self.round_trip_ms = round_trip_ms
        self.reset_after_bytes = math.inf
        """Resets a connection once it has carried this much, which unlike a time gives the same test everywhere."""
        self.dead_after_bytes = math.inf
        """Once both directions together have carried this much, everything is swallowed, as on a dead line."""
        self.carried_bytes = {"up": 0, "down": 0}
        self.resets = 0
        self._target_port = target_port
        self._reset_every_s = reset_every_s
        self._free_at = {"up": 0.0, "down": 0.0}
        self._listener = socket.create_server((HOST, port))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        self._stop = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    async def _serve(self):
        self._started_at = time.monotonic()
        server = await asyncio.start_server(self._connect, sock=self._listener)
        while not self._stop.is_set():
            await asyncio.sleep(0.05)
        server.close()

    async def _connect(self, near_reader, near_writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(HOST, self._target_port)
        except OSError:
            return reset(near_writer)
        near_writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        carried = {"up": 0, "down": 0}
        directions = [
            asyncio.create_task(self._pass("up", near_reader, far_writer, carried)),
            asyncio.create_task(self._pass("down", far_reader, near_writer, carried)),
        ]
        reset_in_s = self._reset_every_s - (time.monotonic() - self._started_at) % self._reset_every_s
        ended = set()
        with suppress(asyncio.CancelledError):
            ended, _ = await asyncio.wait(directions, timeout=min(reset_in_s, 1e6), return_when=asyncio.FIRST_COMPLETED)
        for direction in directions:
            direction.cancel()
        is_closed = ended and all(direction.result() for direction in ended)
        self.resets += not is_closed
        for writer in (near_writer, far_writer):
            writer.close() if is_closed else reset(writer)
        return None

    async def _pass(self, direction, reader, writer, carried):
        """Returns whether the sender closed the connection in good order."""
        in_flight = asyncio.Queue(IN_FLIGHT_READS)
        sending = asyncio.create_task(self._send(direction, reader, in_flight))
        is_dead = False
        try:
            while packet := await in_flight.get():
                due_at, data = packet
                await asyncio.sleep(due_at - time.monotonic())
                if is_dead := is_dead or sum(self.carried_bytes.values()) >= self.dead_after_bytes:
                    continue
                data = data[: max(0, min(len(data), self.reset_after_bytes - sum(carried.values())))]
                writer.write(data)
                await writer.drain()
                carried[direction] += len(data)
                self.carried_bytes[direction] += len(data)
                if sum(carried.values()) >= self.reset_after_bytes:
                    return False
        except OSError:
            return False
        finally:
            sending.cancel()
        return True

    async def _send(self, direction, reader, in_flight):
        with suppress(OSError):
            while data := await reader.read(int(min(MAX_READ_BYTES, 1 + self.mbit_s * 1e6 / 8 * SLICE_S))):
                start_at = max(self._free_at[direction], time.monotonic() - SLICE_S)  # makes up for late wake-ups
                self._free_at[direction] = sent_at = start_at + 8 * len(data) / (self.mbit_s * 1e6)
                await asyncio.sleep(sent_at - time.monotonic())
                await in_flight.put((time.monotonic() + self.round_trip_ms / 2000, data))
        await in_flight.put(None)


def reset(writer):
    with suppress(OSError):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


def add_line_options(parser):
    parser.add_argument("--mbit-s", type=float, default=1, help="inf for no limit")
    parser.add_argument("--round-trip-ms", type=float, default=0)
    parser.add_argument("--reset-every-s", type=float, default=10, help="inf for never")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("port", type=int)
    parser.add_argument("target_port", type=int)
    add_line_options(parser)
    with Relay(**vars(parser.parse_args())), suppress(KeyboardInterrupt):
        threading.Event().wait()


if __name__ == "__main__":
    main()
