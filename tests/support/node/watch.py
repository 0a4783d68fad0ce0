"""Keep every change to some objects, as a watch delivers it."""

import json
import socket
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlsplit


class Change(NamedTuple):
    time: datetime
    type: str
    object: dict


@contextmanager
def watching(namespace, resource):
    """Yield a list that grows by a Change for each write."""
    cluster, changes = namespace.cluster, []
    tls = ssl.create_default_context(cafile=cluster.authority)
    with closing(HTTPSConnection(urlsplit(cluster.server).netloc, context=tls)) as connection:
        headers = {"Authorization": f"Bearer {cluster.token}"}
        # Asked for the latest version, the server would wait for its cache to catch up, which needs a write.
        connection.request("GET", f"{resource.path(namespace)}?watch=true&resourceVersion=0", headers=headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()

        def read():
            # Leaving the context breaks the connection, perhaps in the middle of a line.
            with suppress(OSError, HTTPException, ValueError):
                for line in response:
                    changes.append(Change(datetime.now(UTC), **json.loads(line)))

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield changes
        finally:
            connection.sock.shutdown(socket.SHUT_RDWR)
            reader.join()
