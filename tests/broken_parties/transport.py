"""Servers that are careless about who calls, and with what."""

from types import SimpleNamespace

import grpc

from broken_parties.breaking import breaks
from expunge.errors import InputError
from expunge.protocol import wire
from expunge.runtime import access, server
from expunge.vocabulary import Role

# A call that must be closed to customers.
PRIVATE = {"controller": "GetRegister", "processor": "Show", "auditor": "ListLapses"}


def asks_for_no_certificate(patch):
    def one_way(party):
        return grpc.ssl_server_credentials([(party.credential.key, party.credential.certificate)])

    patch.setattr(access, "server_credentials", one_way)
    unguarded = SimpleNamespace(intercept_service=lambda go_on, call: go_on(call))
    patch.setattr(access, "GuardStandardServices", lambda _: unguarded)


def has_no_reflection(patch):
    patch.setattr(server.reflection, "enable_server_reflection", lambda *_: None)


def takes_any_size(patch):
    options = dict(server._OPTIONS) | {"grpc.max_receive_message_length": -1}
    patch.setattr(server, "_OPTIONS", tuple(options.items()))


def lets_customers_in(party):
    method = getattr(type(party.servicer), PRIVATE[party._role])
    party.patch(method, "roles", method.roles | {Role.CUSTOMER})


def reads_rubbish_as_empty(party):
    def decode(message_type, data):
        try:
            return wire.decode(message_type, data)
        except InputError:
            return message_type()

    party.patch(server, "wire", SimpleNamespace(**vars(wire) | {"decode": decode}))


def has_one_allowance_for_all(party):
    party.around(party._rate_limit, "take_token", lambda admit, caller: admit("everyone"))
    # So that the flood's effect cannot wear off before the next caller comes.
    party._rate_limit._rate = 1e-3


def has_no_rate_limit(party):
    party.returns(party._rate_limit, "take_token")


for role, method in PRIVATE.items():
    breaks(f"{role}.transport.certificate", "with no certificate", early=True)(asks_for_no_certificate)
    breaks(f"{role}.transport.health", "UNIMPLEMENTED", early=True)(has_no_reflection)
    breaks(f"{role}.transport.size", "expected 'RESOURCE_EXHAUSTED'", early=True)(takes_any_size)
    breaks(f"{role}.transport.roles", f"{method} by a caller in the role customer")(lets_customers_in)
    breaks(f"{role}.transport.malformed", "expected BAD_INPUT")(reads_rubbish_as_empty)
breaks("controller.transport.rate", "shut out another")(has_one_allowance_for_all)
breaks("processor.transport.rate", "expected RATE_LIMITED")(has_no_rate_limit)
breaks("auditor.transport.rate", "expected RATE_LIMITED")(has_no_rate_limit)
