import json
import socket
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import grpc
import httpx
import numpy as np
import pytest
from cryptography import x509
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from expunge import limits
from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime import transport
from expunge.runtime.config import DIRECTORY, Directory
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import Caller, serial_of
from expunge.runtime.party_folder import JOURNAL
from expunge.runtime.storage.files import replace_secret
from expunge.runtime.worker import begin
from expunge.v1.processor_pb2 import ModelName, PredictRequest, Round
from expunge.vocabulary import Role
from mishaps import eventually

SERVICE = "expunge.v1.ProcessorService"


def echo(peer, message=b"hello"):
    return peer.bulk(lambda stub: stub.Exchange, Round(message=message), Round).message


def refusal(call, *arguments):
    with pytest.raises(ExpungeError) as refused:
        call(*arguments)
    return refused.value


def release(peer, model):
    return peer.call(lambda stub: stub.Release, ModelName(model=model))


def journal(network):
    return [json.loads(line) for line in (network.home / JOURNAL).read_text().splitlines()]


def test_a_hessian_larger_than_one_message_travels(network):
    network.serve()
    hessian, peer = (
        np.random.default_rng(0).normal(size=(785, 785)).tobytes(),
        network.called_by(Role.PROCESSOR),
    )
    assert len(hessian) > limits.MESSAGE_BYTES
    assert echo(peer, hessian) == hessian
    assert echo(peer, b"") == b""


def test_a_service_waits_for_its_turn_to_send_a_large_message(network):
    """A refusal would end its training, and the next attempt would spend the privacy budget again."""
    server, large = network.serve(), bytes(limits.MESSAGE_BYTES + 1)
    watching = mock.patch.object(transport, "unpack_error", wraps=transport.unpack_error)
    with server._large_message, watching as unpack:
        sent = begin(lambda: echo(network.called_by(Role.PROCESSOR), large))
        eventually(lambda: unpack.called)
    assert sent.result() == large
    with server._large_message, mock.patch("expunge.runtime.peers.TURN_SECONDS", 0):
        assert refusal(echo, network.called_by(Role.PROCESSOR), large).reason is Reason.RATE_LIMITED


def test_messages_past_the_limits_are_refused(network, monkeypatch):
    network.serve()
    monkeypatch.setattr(limits, "STREAM_BYTES", 2 * limits.MIB)
    assert refusal(echo, network.called_by(Role.PROCESSOR), bytes(3 * limits.MIB)).reason is Reason.TOO_LARGE
    assert (
        refusal(release, network.called_by(Role.CONTROLLER), "x" * 5 * limits.MIB).reason is Reason.TOO_LARGE
    )


def test_every_reason_arrives_as_it_was_raised(network):
    network.serve()
    peer = network.called_by(Role.CONTROLLER)
    for reason in Reason:
        error = refusal(release, peer, reason.name)
        assert (error.reason, error.message) == (reason, "refused for some controller")


def test_an_unexpected_error_quotes_nothing(network):
    network.serve()
    error = refusal(release, network.called_by(Role.CONTROLLER), "a planted marker")
    assert error.reason is Reason.INTERNAL
    assert [line["type"] for line in journal(network) if line["event"] == "fault"] == ["KeyError"]
    assert "marker" not in error.message + (network.home / JOURNAL).read_text()


def test_only_the_named_roles_may_call(network):
    network.serve()
    for role in set(Role) - {Role.PROCESSOR}:
        assert refusal(echo, network.called_by(role)).reason is Reason.WRONG_ROLE


def test_both_ends_need_a_certificate_from_the_authority(network):
    network.serve()
    ours, theirs = network.credential(Role.PROCESSOR), network.credential(Role.PROCESSOR, Authority.create())
    for credential in (replace(theirs, authority=ours.authority), replace(ours, authority=theirs.authority)):
        assert refusal(echo, network.peers(credential).processor("processor")).reason is Reason.UNAVAILABLE
    assert [line["event"] for line in journal(network)] == ["started"]


@pytest.mark.parametrize("expected", [{"name": "another"}, {"generation": 1}])
def test_a_caller_refuses_a_server_that_is_not_the_one_in_its_directory(network, expected):
    network.serve()
    *others, entry = network.directory.parties
    directory = Directory(parties=[*others, entry := entry.model_copy(update=expected)])
    peer = network.peers(network.credential(Role.PROCESSOR), directory).processor(entry.name)
    assert refusal(echo, peer).reason is Reason.UNAVAILABLE


def test_health_and_reflection_answer_any_role_until_it_is_revoked(network):
    server, credential = network.serve(), network.credential(Role.CUSTOMER)
    channel = network.peers(credential).channel(network.directory.parties[-1])
    health, asked = HealthStub(channel), HealthCheckRequest(service=SERVICE)
    calls = [
        lambda: health.Check(asked).status == HealthCheckResponse.SERVING,
        lambda: next(health.Watch(asked, timeout=30)).status == HealthCheckResponse.SERVING,
        lambda: SERVICE in ProtoReflectionDescriptorDatabase(channel).get_services(),
    ]
    assert all(call() for call in calls)
    revoked = (serial_of(x509.load_pem_x509_certificate(credential.certificate)),)
    directory = Directory(parties=network.directory.parties, revoked=revoked)
    replace_secret(network.home / DIRECTORY, directory.toml().encode())
    server.party.refresh()
    for call in calls:
        with pytest.raises(grpc.RpcError, match="revoked"):
            call()
    assert echo(network.called_by(Role.PROCESSOR)) == b"hello"


def test_a_caller_past_the_rate_limit_holds_up_nobody_else(network):
    network.serve(calls_per_second=0.001)
    peer = network.called_by(Role.PROCESSOR)
    assert echo(peer) == b"hello"
    assert refusal(echo, peer).reason is Reason.RATE_LIMITED
    assert refusal(release, network.called_by(Role.CONTROLLER), "NOT_FOUND").reason is Reason.NOT_FOUND


@pytest.mark.parametrize("setting", ["listen", "metrics_port"])
def test_a_port_in_use_is_named(network, setting):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"{port}.* in use"):
            network.serve(**{setting: f"127.0.0.1:{port}" if setting == "listen" else port})


def test_a_folder_is_served_by_one_process(network):
    network.open()
    with pytest.raises(InputError, match="already serving"):
        network.open()


def test_an_expired_certificate_is_named(network):
    for name in ("tls.key", "tls.pem"):
        (network.home / "identity" / name).unlink()
    network.authority.issue(Caller(Role.PROCESSOR, "processor"), network.home / "identity", days=0)
    with pytest.raises(InputError, match="expired"):
        network.serve()


def test_a_proxy_in_the_environment_has_no_effect(network, monkeypatch):
    for name in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{network.free_port()}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    network.serve()
    assert echo(network.called_by(Role.PROCESSOR)) == b"hello"


def test_metrics_count_calls_and_name_nobody(network):
    server = network.serve(metrics_port=(port := network.free_port()))
    echo(network.called_by(Role.PROCESSOR))
    customer = network.called_by(Role.CUSTOMER)
    refusal(customer.call, lambda stub: stub.Predict, PredictRequest(model="marker"))
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert 'expunge_calls_total{method="Exchange",outcome="OK"} 1.0' in text
    assert 'expunge_calls_total{method="Predict",outcome="UNAVAILABLE"} 1.0' in text
    assert 'expunge_events_total{event="started",state=""} 1.0' in text
    assert "marker" not in text and "some " not in text
    assert server.party.config.metrics_host == "127.0.0.1"
    assert [line["method"] for line in journal(network) if line["event"] == "call"] == ["Exchange"]


def test_an_endless_stream_of_empty_chunks_ends():
    assert refusal(transport.gather, iter(transport.Chunk, None)).reason is Reason.TOO_LARGE


def test_health_watchers_and_open_reflection_streams_take_no_worker(network):
    network.serve()
    channel = network.peers(network.credential(Role.CUSTOMER)).channel(network.directory.parties[-1])
    watchers = [
        HealthStub(channel).Watch(HealthCheckRequest(service=SERVICE), timeout=60) for _ in range(100)
    ]
    never = threading.Event()
    streams = [ServerReflectionStub(channel).ServerReflectionInfo(iter(never.wait, True)) for _ in range(60)]
    try:
        assert {next(watcher).status for watcher in watchers} == {HealthCheckResponse.SERVING}
        assert (
            HealthStub(channel).Check(HealthCheckRequest(), timeout=30).status == HealthCheckResponse.SERVING
        )
        assert echo(network.called_by(Role.PROCESSOR)) == b"hello"
    finally:
        never.set()
        for call in (*watchers, *streams):
            call.cancel()


def test_a_watcher_that_leaves_while_another_is_being_answered_stops_no_call(network):
    server = network.serve()
    channel = network.peers(network.credential(Role.CUSTOMER)).channel(network.directory.parties[-1])
    next(watcher := HealthStub(channel).Watch(HealthCheckRequest(service=SERVICE), timeout=60))
    with server._health._lock:
        watcher.cancel()
        for _ in range(3):
            stub = ServerReflectionStub(channel)
            assert next(
                stub.ServerReflectionInfo(iter([ServerReflectionRequest(list_services="")]), timeout=20)
            )


@pytest.mark.parametrize(
    ("details", "code", "reason"),
    [
        (lambda good: good, grpc.StatusCode.INVALID_ARGUMENT, Reason.BAD_INPUT),
        (lambda good: good[:-1], grpc.StatusCode.INVALID_ARGUMENT, Reason.UNAVAILABLE),
        (
            lambda good: good.replace(b"BAD_INPUT", b"NO_REASON"),
            grpc.StatusCode.INVALID_ARGUMENT,
            Reason.UNAVAILABLE,
        ),
        (lambda good: good, grpc.StatusCode.UNIMPLEMENTED, Reason.NOT_ALLOWED),
    ],
)
def test_details_that_are_malformed_or_contradict_the_status_are_passed_over(details, code, reason):
    [(key, good)] = transport.status_of(InputError("no")).trailing_metadata
    call = SimpleNamespace(
        trailing_metadata=lambda: [(key, details(good))], code=lambda: code, details=lambda: "no"
    )
    assert transport.unpack_error(call, "a peer").reason is reason


@pytest.mark.parametrize("text", ["", " spaced ", "100%41 é\n\0 😀", "long " * 200], ids=range(4))
def test_a_refusal_keeps_its_reason_whatever_its_message(network, text):
    def refuse(request, caller):
        raise InputError(text)

    network.serve().servicer.Exchange = refuse
    error = refusal(echo, network.called_by(Role.PROCESSOR))
    assert (error.reason, error.message) == (Reason.BAD_INPUT, text[:500])
