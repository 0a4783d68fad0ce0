"""A device plugin that offers pretend GPUs. A container that is given one gets nothing.

Usage: python -m tests.support.node.device_plugin FAULT_FILE

While the fault file exists, the GPUs are still offered but cannot be allocated. So the scheduler sends pods to the
node, and the kubelet rejects them with UnexpectedAdmissionError.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

GPU = "nvidia.com/gpu"
GPUS_PER_NODE = 2

API_VERSION = "v1beta1"
KUBELET_SOCKET = Path("/var/lib/kubelet/device-plugins/kubelet.sock")
OWN_SOCKET = KUBELET_SOCKET.with_name("gpu.sock")


def field(number, content):
    """Encode a string or a nested message in protobuf. The API's few short messages need no more than this."""
    data = content.encode() if isinstance(content, str) else content
    assert len(data) < 128, "a greater length takes more than one byte"
    return bytes([number << 3 | 2, len(data)]) + data


def device_plugin_service(fault_file):
    def get_options(_request, _context):
        return b""

    def list_and_watch(_request, context):
        yield b"".join(field(1, field(1, f"gpu-{index}") + field(2, "Healthy")) for index in range(GPUS_PER_NODE))
        # The kubelet takes the end of this stream for the end of the plugin.
        closed = threading.Event()
        context.add_callback(closed.set)
        closed.wait()

    def allocate(_request, context):
        if fault_file.exists():
            context.abort(grpc.StatusCode.UNKNOWN, "GPU is lost")
        # The kubelet asks for one container at a time, and this is an empty answer for one.
        return field(1, b"")

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(get_options),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    return grpc.method_handlers_generic_handler(f"{API_VERSION}.DevicePlugin", methods)


def wait_for_kubelet(channel):
    """A kubelet that starts deletes the plugins' sockets, and only then listens on its own."""
    grpc.channel_ready_future(channel).result()


def main(fault_file):
    options = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 200)]
    with grpc.insecure_channel(f"unix://{KUBELET_SOCKET}", options) as kubelet:
        wait_for_kubelet(kubelet)
        server = grpc.server(ThreadPoolExecutor(), [device_plugin_service(Path(fault_file))])
        server.add_insecure_port(f"unix://{OWN_SOCKET}")
        server.start()
        register = kubelet.unary_unary(f"/{API_VERSION}.Registration/Register")
        register(field(1, API_VERSION) + field(2, OWN_SOCKET.name) + field(3, GPU))
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
