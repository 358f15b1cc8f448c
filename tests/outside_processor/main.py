"""A processor written from docs/reference/protocol.md alone: `python main.py PATH/party.toml`.

Of Expunge it imports only the generated stubs, so it shows that the page is enough. It holds `exact` and
`logistic` models, and those derived from them. It is an example: only its models outlast a restart.
"""

import sys
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError
from grants import Grants
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from holder import Holder
from party import Party
from rounds import Site
from wire import RefusedError, abort, from_chunks, require, to_chunks
from witness import Witness

from expunge.v1 import processor_pb2 as calls
from expunge.v1.data_pb2 import Chunk, Empty
from expunge.v1.statements_pb2 import Chain, Signed

SERVICE = calls.DESCRIPTOR.services_by_name["ProcessorService"]


class Door:
    """Lets a caller in by its certificate's role, so many times a second."""

    def __init__(self, calls_per_second):
        self.recent = defaultdict(lambda: deque(maxlen=int(calls_per_second)))

    def admit(self, context, roles):
        """The caller's name."""
        names = context.auth_context().get("x509_subject_alternative_name", ())
        uri = next((name.decode() for name in names if name.startswith(b"expunge://")), "")
        role, _, name = uri.removeprefix("expunge://").partition("/")
        require(role in roles, "WRONG_ROLE", "This role may not make this call.")
        times, now = self.recent[uri], time.monotonic()
        require(len(times) < times.maxlen or now - times[0] >= 1, "RATE_LIMITED", "Too many calls.")
        times.append(now)
        return unquote(name)


def handler(door, method, act, request_type, *roles):
    def answer(read, context):
        try:
            caller = door.admit(context, roles)
            return act(read(), caller)
        except DecodeError:
            return abort(context, RefusedError("BAD_INPUT", "A message is malformed."))
        except RefusedError as refusal:
            return abort(context, refusal)

    def plain(data, context):
        return answer(lambda: request_type.FromString(data), context).SerializeToString()

    def bulk(chunks, context):
        yield from to_chunks(answer(lambda: from_chunks(chunks, request_type), context))

    if SERVICE.methods_by_name[method].client_streaming:
        return grpc.stream_stream_rpc_method_handler(bulk, Chunk.FromString, Chunk.SerializeToString)
    return grpc.unary_unary_rpc_method_handler(plain)


def handlers(party):
    grants = Grants(party)
    site, holder, witness = Site(party, grants), Holder(party, grants), Witness(party)
    table = {
        "AcceptGrant": (grants.accept, Chain, "controller", "processor"),
        "Delegate": (grants.delegate, calls.DelegateRequest, "operator"),
        "Deliver": (site.deliver, calls.Delivery, "controller"),
        "Prepare": (site.prepare, calls.TrainingTerms, "controller"),
        "Train": (holder.train, calls.TrainRequest, "controller"),
        "Exchange": (site.exchange, calls.Round, "processor"),
        "EndRounds": (site.end_rounds, calls.TrainingName, "controller"),
        "AnswerSums": (site.answer_sums, calls.SumsChallenge, "auditor"),
        "Release": (site.release, calls.ModelName, "controller"),
        "Apply": (holder.apply, calls.Instruction, "controller", "processor"),
        "Show": (holder.show, calls.ModelName, "auditor"),
        "Copy": (holder.copy, Signed, "processor"),
        "Predict": (holder.predict, calls.PredictRequest, "customer", "processor"),
        "Notify": (witness.notify, calls.Notices, "controller"),
        "CheckLog": (witness.check_log, Empty, "operator"),
    }
    door = Door(party.settings.get("calls_per_second", 2000))
    return {method: handler(door, method, *row) for method, row in table.items()}


def serve(party):
    service = grpc.method_handlers_generic_handler(SERVICE.full_name, handlers(party))
    server = grpc.server(ThreadPoolExecutor(32), [service])
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    reflection.enable_server_reflection(
        [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    credentials = grpc.ssl_server_credentials(
        [(party.tls_key, party.tls_certificate)], party.authority, require_client_auth=True
    )
    server.add_secure_port(party.settings["listen"], credentials)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    serve(Party(Path(sys.argv[1])))
