"""What every party owes every caller."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from expunge import limits
from expunge.errors import Reason
from expunge.protocol import wire
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import PARTY_ROLES, Caller, Credential, host_name
from expunge.runtime.peers import open_channel
from expunge.v1 import Empty
from expunge.vocabulary import Role
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.environment import AUDITOR, CONTROLLER, HEALTH, SOUTH, Environment
from expunge_sim.conformance.expectations import Failed, Inconclusive, Refusal, expect, expect_equal, refused
from expunge_sim.conformance.raw_client import RawClient

case = Cases(*PARTY_ROLES)
RULE = "protocol.md#transport"
RATE = 5

# The methods that each role may call, from the comments in the .proto files.
_ANYONE = "GetCheckpoint ListEntries"
ALLOWED = {
    Role.CONTROLLER: {
        Role.SUBJECT: "Enrol RequestErasure RequestCorrection GetRequest ExerciseRight",
        Role.OPERATOR: "RequestCorrection "
        "OrderErasure GetRequest ListRequests ExtendDeadline ExerciseRight PlaceHold LiftHold "
        "IssueGrant RevokeGrant CreateModel ChangeModel RankSubjects DeleteRecords GetRegister Settle "
        "RetrainModel EvaluateModel ListHistories ListEnrolled ProposeSchema StageRecords SwitchSchema",
        Role.PROCESSOR: "AuthoriseGrant ListRevokedGrants Recall ReportHoldings CheckCustody",
        Role.AUDITOR: "ListRevokedGrants AnswerSeal Recall",
    },
    Role.PROCESSOR: {
        Role.CONTROLLER: "AcceptGrant Deliver Prepare Train EndRounds Release Apply Notify "
        "DraftSettings SupplyRecords DestroyRecords DropRecords FindParts FindLacks ScoreHarms Evaluate "
        "ExportPart",
        Role.PROCESSOR: "AcceptGrant Exchange Apply Copy Predict Lend",
        Role.OPERATOR: "Delegate CheckLog ListSubjects DraftSchema CommitRecords CorrectRecords "
        "EncodeRecords",
        Role.AUDITOR: "Show AnswerSums",
        Role.CUSTOMER: "Predict",
    },
    Role.AUDITOR: dict.fromkeys(Role, _ANYONE)
    | {
        Role.CONTROLLER: "SealModel CheckRecords OpenChange AuditChange Certify Rank Recheck ListLapses "
        f"CancelChange ReleaseKeys ConvertEscrow GetWeights KeepRequests Recall {_ANYONE}",
        Role.PROCESSOR: f"Recall GetDraws GetVerifiedModel {_ANYONE}",
        Role.OPERATOR: f"Recheck {_ANYONE}",
        Role.CUSTOMER: f"GetServedModel ScoreVector Dispute {_ANYONE}",
    },
}
# A processor that is never a custodian need not offer these.
_OPTIONAL = (
    "ListSubjects DraftSchema CommitRecords CorrectRecords DraftSettings SupplyRecords DestroyRecords "
    "DropRecords FindParts FindLacks ScoreHarms Evaluate Lend EncodeRecords ExportPart"
)
# A caller, and a call of theirs that changes nothing.
_HARMLESS = {
    Role.CONTROLLER: (Role.SUBJECT, "GetRequest"),
    Role.PROCESSOR: (Role.CUSTOMER, "Predict"),
    Role.AUDITOR: (Role.SUBJECT, "GetCheckpoint"),
}


def _client_as(env: Environment, role: Role) -> RawClient:
    parties = {Role.CONTROLLER: CONTROLLER, Role.AUDITOR: AUDITOR, Role.PROCESSOR: SOUTH}
    return env.client(env.tested, parties.get(role, role))


def _refusal(client: RawClient, method: str, data: bytes = b"") -> Refusal | None:
    try:
        client.call(method, data, Empty)
    except Refusal as refusal:
        return refusal
    return None


def _left_out(client: RawClient, method: str) -> bool:
    refusal = _refusal(client, method) if method in _OPTIONAL.split() else None
    return refusal is not None and refusal.code is grpc.StatusCode.UNIMPLEMENTED


@case("transport.certificate", RULE)
def certificate(env: Environment) -> None:
    """A caller without a certificate from the authority gets no answer."""
    entry, ours = env.entry(env.tested), env.credential(Role.OPERATOR)
    home = env.folder / env.unique("stranger")
    Authority.create().issue(Caller(Role.OPERATOR, Role.OPERATOR), home)
    name = [("grpc.ssl_target_name_override", host_name(entry.name)), ("grpc.enable_http_proxy", 0)]
    anonymous = grpc.ssl_channel_credentials(ours.authority)
    channels = {
        "no certificate": grpc.secure_channel(entry.address, anonymous, name),
        "another authority's": open_channel(entry, replace(Credential.load(home), authority=ours.authority)),
        "no TLS": grpc.insecure_channel(entry.address, name[1:]),
    }
    answered = []
    for what, channel in channels.items():
        with channel, suppress(Refusal):
            RawClient(channel, env.role, env.timeout).unary(HEALTH, b"")
            answered.append(what)
    expect(not answered, f"it answered a caller with {' or '.join(answered)}")


@case("transport.health", RULE)
def health(env: Environment) -> None:
    """It offers health checks and reflection to any holder of a certificate."""
    client = _client_as(env, Role.CUSTOMER)
    status = wire.decode(HealthCheckResponse, client.unary(HEALTH, b"")).status
    expect_equal("the health", HealthCheckResponse.ServingStatus.Name(status), "SERVING")
    asked = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
    try:
        stub: Any = reflection_pb2_grpc.ServerReflectionStub(client.channel)
        replies = list(stub.ServerReflectionInfo(asked, timeout=env.timeout))
    except grpc.RpcError as error:
        raise Failed(f"grpc.reflection.v1alpha ended with {error.code().name}") from None
    names = [service.name for reply in replies for service in reply.list_services_response.service]
    expect(client.service.full_name in names, f"reflection does not list {client.service.full_name}")


@case("transport.roles", RULE)
def roles(env: Environment) -> None:
    """Each call is open to the roles that its comment names, and WRONG_ROLE to the rest."""
    for role in Role:
        client, allowed = _client_as(env, role), ALLOWED[env.role].get(role, "").split()
        for method in (name for name in client.service.methods_by_name if not _left_out(client, name)):
            if method not in allowed:
                with refused(f"{method} by a caller in the role {role}", Reason.WRONG_ROLE):
                    client.call(method, b"", Empty)
            elif refusal := _refusal(client, method):
                expect(refusal.reason != Reason.WRONG_ROLE.name, f"{method} is closed to the role {role}")


@case("transport.malformed", "protocol.md#errors")
def malformed(env: Environment) -> None:
    """A bulk request that is no message is BAD_INPUT, under its status code."""
    for role, methods in ALLOWED[env.role].items():
        client = _client_as(env, role)
        for method in methods.split():
            if client.service.methods_by_name[method].client_streaming and not _left_out(client, method):
                with refused(f"{method} with bytes that are no message", Reason.BAD_INPUT):
                    client.call(method, b"\x0a\xff\xff\xff", Empty)


@case("transport.size", RULE)
def size(env: Environment) -> None:
    """A gRPC message over 4 MiB is RESOURCE_EXHAUSTED, and the party carries on."""
    role, method = _HARMLESS[env.role]
    # Field 15, which none of these requests has, with a length of 4 MiB.
    refusal = _refusal(_client_as(env, role), method, b"\x7a\x80\x80\x80\x02" + bytes(limits.MESSAGE_BYTES))
    expect_equal("the status code", refusal.code.name if refusal else "OK", "RESOURCE_EXHAUSTED")
    expect(env.answers(), "it no longer answers")


@case("transport.rate", RULE, calls_per_second=RATE)
def rate(env: Environment) -> None:
    """A caller past calls_per_second is RATE_LIMITED, and other callers are not."""
    (role, method), began, count = _HARMLESS[env.role], time.monotonic(), 20 * RATE
    refusals = [_refusal(_client_as(env, role), method) for _ in range(count)]
    limited = [refusal for refusal in refusals if refusal and refusal.reason == Reason.RATE_LIMITED.name]
    if not limited and time.monotonic() - began > count / RATE / 2:
        raise Inconclusive("the calls were too slow to pass the limit")
    with refused(f"{count} calls in a row, where {RATE} a second are allowed", Reason.RATE_LIMITED):
        if limited:
            raise limited[0]
    other = _refusal(_client_as(env, Role.PROCESSOR if env.role is Role.PROCESSOR else Role.OPERATOR), method)
    expect(not other or other.reason != Reason.RATE_LIMITED.name, "one caller's flood shut out another")
