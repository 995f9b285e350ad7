"""Peers for backstair to connect to: relays that meddle, and servers that are not QEMU."""

import contextlib
import select
import socket
import tempfile
import threading


@contextlib.contextmanager
def server(serve):
    """Yields the path of a socket whose connections go to `serve`, one at a time."""
    def accept_all():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client, contextlib.suppress(OSError):
                    serve(client)

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        thread = threading.Thread(target=accept_all)
        thread.start()
        try:
            yield f"{folder}/socket"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def unchanged(data):
    return data


def pass_on(client, operand, requests=unchanged, answers=unchanged):
    """The two functions see what passes, and give what goes on in its place, or None to cut the
    connection."""
    with socket.socket(socket.AF_UNIX) as qemu:
        qemu.connect(operand.partition(":")[2])
        routes = {client: (requests, qemu), qemu: (answers, client)}
        while True:
            for source in select.select(list(routes), [], [])[0]:
                change, destination = routes[source]
                data = source.recv(1 << 20)
                if not data or (data := change(data)) is None:
                    return
                destination.sendall(data)


@contextlib.contextmanager
def relay(operand, requests=unchanged, answers=unchanged):
    """Yields an operand that leads to this one, through pass_on()."""
    with server(lambda client: pass_on(client, operand, requests, answers)) as place:
        yield f"{operand.partition(':')[0]}:{place}"


def packet(text):
    return b"$%s#%02x" % (text, sum(text) % 256)
