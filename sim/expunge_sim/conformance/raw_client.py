"""Calling a party. Unlike the services' own calls, these keep the status of a refusal as it came."""

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message

from expunge.protocol import wire
from expunge.runtime import transport
from expunge.v1 import Chunk, auditor_pb2, controller_pb2, processor_pb2
from expunge.vocabulary import Role
from expunge_sim.conformance.expectations import Inconclusive, Refusal

SERVICES: dict[Role, ServiceDescriptor] = {
    Role.CONTROLLER: controller_pb2.DESCRIPTOR.services_by_name["ControllerService"],
    Role.PROCESSOR: processor_pb2.DESCRIPTOR.services_by_name["ProcessorService"],
    Role.AUDITOR: auditor_pb2.DESCRIPTOR.services_by_name["AuditorService"],
}
# Small and odd, so that most bulk requests come in several chunks, cut in the middle of a field.
CHUNK_BYTES = 1_021


class RawClient:
    """A connection to one party. An error is raised as `Refusal`, and a timeout as `Inconclusive`."""

    def __init__(self, channel: grpc.Channel, role: Role, timeout: float) -> None:
        self.channel, self.service, self._timeout = channel, SERVICES[role], timeout

    def call(self, method: str, request: Message | bytes, reply_type: type[wire.M]) -> wire.M:
        data = request if isinstance(request, bytes) else request.SerializeToString()
        path = f"/{self.service.full_name}/{method}"
        if not self.service.methods_by_name[method].client_streaming:
            return wire.decode(reply_type, self.unary(path, data))
        pieces = (Chunk(data=data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES))
        stream: grpc.StreamStreamMultiCallable[Chunk, bytes]
        stream = self.channel.stream_stream(path, Chunk.SerializeToString)
        try:
            replies = (wire.decode(Chunk, frame) for frame in stream(pieces, timeout=self._timeout))
            return wire.decode(reply_type, transport.gather(replies))
        except grpc.RpcError as error:
            raise self._exception(path, error) from None

    def unary(self, path: str, data: bytes) -> bytes:
        method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(path)
        try:
            return method(data, timeout=self._timeout)
        except grpc.RpcError as error:
            raise self._exception(path, error) from None

    def _exception(self, path: str, error: grpc.RpcError) -> Exception:
        method = path.rpartition("/")[2]
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            return Inconclusive(f"{method} gave no answer in {self._timeout:g} s")
        return Refusal(method, error.code(), transport.reason_name(error), error.details() or "")
