"""The MQTT client's socket, read and written in large blocks.

Left alone, aiomqtt spends a task and several system calls on each message.
"""

import asyncio
import io
import socket
from abc import ABC, abstractmethod
from typing import Any

import aiomqtt
from paho.mqtt.client import PUBLISH

from streamlabel.wire.watcher import watcher_for

_READ_BYTES = 2**18
_BYTES_PER_WAKE = 2**20


class BufferedClient(aiomqtt.Client, ABC):
    def __init__(self, host: str, port: int, **options: Any) -> None:
        super().__init__(host, port, **options)
        self._watcher = watcher_for(self._loop)
        self._reading = False
        self._writing = False
        self._flushing = False
        self._over = False
        self._fd = -1
        self._unread = io.BytesIO()
        self._unread_size = 0
        self._allowance = 0
        self._unsent: list[bytes] = []
        paho: Any = self._client
        self._paho = paho
        self._receive = paho._sock_recv
        self._enqueue = paho._packet_queue
        paho._sock_recv = self._receive_buffered
        self._disconnected.add_done_callback(self._on_ended)

    @abstractmethod
    def wake(self) -> None:
        """Called when the connection has ended."""

    @abstractmethod
    def _after_read(self) -> None:
        """Called when all packets that had arrived have been handled."""

    def flush(self) -> None:
        if self._over:
            return
        self._flushing = True
        try:
            if self._unsent:
                self._enqueue(PUBLISH, b"".join(self._unsent), 0, 1)
                self._unsent.clear()
            self._paho.loop_write()
        finally:
            self._flushing = False
        if not self._over and self._writing != self._paho.want_write():
            self._writing = not self._writing
            if self._writing:
                self._watcher.add_writer(self._fd, self.flush)
            else:
                self._watcher.remove_writer(self._fd)

    def _gather(self, command: int, packet: bytes, *_: Any, **__: Any) -> int:
        """Stands in for paho's queue, so that many small packets leave in one system call."""
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(packet)
        return 0

    def _receive_buffered(self, size: int) -> bytes:
        """Stands in for paho's read, which would make three system calls for each packet."""
        if data := self._unread.read(size):
            return data
        self._unread_size = 0
        if self._allowance <= 0 and not self._pending():
            raise BlockingIOError
        block = self._receive(_READ_BYTES)
        self._allowance -= len(block)
        self._unread = io.BytesIO(block)
        self._unread_size = len(block)
        return self._unread.read(size)

    def _start_reading(self) -> None:
        self._reading = True
        self._watcher.add_reader(self._fd, self._read)

    def _stop_reading(self) -> None:
        self._reading = False
        self._watcher.remove_reader(self._fd)

    def _read(self) -> None:
        self._allowance = _BYTES_PER_WAKE
        try:
            self._paho.loop_read()
            while not self._over and self._has_more():
                self._paho.loop_read()
        except Exception:  # paho raises many kinds for a packet that it cannot parse
            self._paho._sock_close()
        self._after_read()
        self._loop.call_soon(self._hasten_ack)  # after whoever was woken

    def _hasten_ack(self) -> None:
        # A broker without TCP_NODELAY holds its next packet until our delayed ACK, 40 ms later.
        if hasattr(socket, "TCP_QUICKACK") and not self._over:
            self._tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _has_more(self) -> bool:
        return self._unread.tell() < self._unread_size or bool(self._pending())

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        # paho calls this on the thread that connects.
        self._tcp = getattr(sock, "_socket", sock)
        self._tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._pending = getattr(sock, "pending", bool)

    def _client_connect(self) -> None:
        self._flushing = True
        super()._client_connect()
        self._loop.call_soon_threadsafe(self._attach)

    def _attach(self) -> None:
        if self._over:
            self._tcp.close()
            return
        self._fd = self._tcp.fileno()
        self._start_reading()
        self._misc_task = self._loop.create_task(self._misc_loop())
        self.flush()

    def _on_socket_close(self, client: Any, userdata: Any, sock: Any) -> None:
        self._over = True
        if self._fd >= 0:
            self._watcher.remove_reader(self._fd)
            self._watcher.remove_writer(self._fd)
            self._fd = -1
            self._loop.call_soon(self._on_closed)

    def _on_closed(self) -> None:
        if self._misc_task is not None:
            self._misc_task.cancel()
        calls: list[asyncio.Future[Any]] = [self._connected, *self._pending_subscribes.values()]
        for future in calls:
            if not future.done():
                future.set_exception(aiomqtt.MqttError("the broker closed the connection"))
                future.exception()
        self.wake()

    def _on_ended(self, ended: asyncio.Future[None]) -> None:
        if not ended.cancelled():
            ended.exception()  # `wait` reports it; this keeps asyncio from logging it too

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        if not self._flushing:
            self._loop.call_soon(self.flush)

    def _on_socket_unregister_write(self, client: Any, userdata: Any, sock: Any) -> None:
        pass
