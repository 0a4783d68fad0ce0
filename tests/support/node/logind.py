"""A stand-in for systemd-logind, with as much of its D-Bus interface as the kubelet's graceful node shutdown uses.

Usage: python -m tests.support.node.logind MAX_DELAY_SECONDS READY_FILE SHUTDOWN_REQUEST_FILE INHIBITOR_LOCK_FILE

It announces a shutdown when the request file appears. The lock file is there while the kubelet delays the shutdown.
"""

import os
import select
import sys
from contextlib import suppress
from pathlib import Path

from jeepney import DBusAddress, HeaderFields, MessageType, new_error, new_method_return, new_signal
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

SERVICE = "org.freedesktop.login1"
MANAGER = DBusAddress("/org/freedesktop/login1", interface=f"{SERVICE}.Manager")
POLL_SECONDS = 0.1


class Logind:
    def __init__(self, bus, max_delay_seconds, shutdown_request, lock_file):
        self._bus = bus
        self._max_delay_seconds = max_delay_seconds
        self._shutdown_request = shutdown_request
        self._lock_file = lock_file
        # An inhibitor lock is the writing end of a pipe, and its holder releases it by closing it.
        self._lock = None

    def serve(self):
        announced = False
        while True:
            with suppress(TimeoutError):
                message = self._bus.receive(timeout=POLL_SECONDS)
                if message.header.message_type is MessageType.method_call:
                    self._answer(message)
            if not announced and self._shutdown_request.exists():
                self._bus.send(new_signal(MANAGER, "PrepareForShutdown", "b", (True,)))
                announced = True
            if self._lock is not None and select.select([self._lock], [], [], 0)[0]:
                os.close(self._lock)
                self._lock = None
                self._lock_file.unlink()

    def _answer(self, call):
        match call.header.fields[HeaderFields.member], call.body:
            case "Get", (_, "InhibitDelayMaxUSec"):
                # Given less than it needs, the kubelet would write a setting to the host's /etc/systemd.
                self._bus.send(new_method_return(call, "v", (("t", self._max_delay_seconds * 1_000_000),)))
            case "Inhibit", ("shutdown", _, _, "delay"):
                self._lock, theirs = os.pipe()
                self._bus.send(new_method_return(call, "h", (theirs,)))
                os.close(theirs)
                self._lock_file.touch()
            case _:
                self._bus.send(new_error(call, "org.freedesktop.DBus.Error.UnknownMethod"))


def main(max_delay_seconds, ready_file, shutdown_request, lock_file):
    with open_dbus_connection("SYSTEM", enable_fds=True) as bus:
        bus.send_and_get_reply(message_bus.RequestName(SERVICE))
        Path(ready_file).touch()
        Logind(bus, int(max_delay_seconds), Path(shutdown_request), Path(lock_file)).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
