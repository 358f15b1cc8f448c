"""Masked training among sites in this process, through the real Flower apps and with no services."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from expunge.evidence.signing import Keyring, Signer
from expunge.models.catalogue import kind_named
from expunge.models.rounds import Terms
from expunge.protocol import wire
from expunge.v1 import ModelSpec, Order, PartyKey
from expunge_processor.flower import apps, grid
from expunge_processor.rounds import LeadRecord, SiteRounds


def signers(names):
    """A signer for each processor, and the keyring of them all."""
    made = {name: Signer(name, Ed25519PrivateKey.generate()) for name in names}
    keys = (PartyKey(name=name, role="processor", signing_keys=[s.public_key]) for name, s in made.items())
    return made, Keyring(keys)


@dataclass
class Attempt:
    """One training order, with its sites prepared."""

    job: apps.Job
    rounds: dict
    sends: list

    def train(self):
        states = []
        grid.run(apps.server_app(self.job, states.append), self.sends)
        return states[0]


class Sites:
    """A site for each part of the records. Their lead, `lead`, has none."""

    def __init__(self, parts, kind, given=None, **settings):
        self.parts = {f"site-{number}": rows for number, rows in enumerate(parts)}
        self.signers, self.keyring = signers(self.parts)
        self.kind, self.records = kind_named(kind, settings), {name: LeadRecord() for name in self.parts}
        self.spec = ModelSpec(
            name="m", holder="lead", kind=kind, sites=self.parts, **wire.pack_settings(settings)
        )
        labels = np.concatenate([rows.labels for rows in parts]).tolist()
        self.terms = Terms(parts[0].features.shape[1], self.kind.classes_of(labels), given or {}, len(labels))
        self.attempts = 0

    def attempt(self):
        self.attempts += 1
        order, terms = Order(change_id=str(self.attempts), model=self.spec), self.terms
        rounds = {
            name: SiteRounds(order, terms, signer, self.keyring, self.records[name])
            for name, signer in self.signers.items()
        }
        sends = [
            partial(grid.answer, apps.client_app(partial(self.kind.summarise, rows), rounds[name]))
            for name, rows in self.parts.items()
        ]
        keys = tuple(each.masks.key for each in rounds.values())
        return Attempt(apps.Job(self.kind, terms.width, terms.classes, terms.given, keys), rounds, sends)
