"""Calling a processor that is the custodian of a file, as its operator and as the controller."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from expunge import v1 as pb
from expunge.evidence import envelopes, escrow
from expunge.evidence.signing import peek
from expunge.features.schema import Schema
from expunge.runtime.config import IDENTITY
from expunge.runtime.keys.identity import load_envelope_key
from expunge.vocabulary import Ground, Role, Standing
from expunge_sim.conformance.environment import AUDITOR, CONTROLLER, NORTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, setting_up
from expunge_sim.conformance.people import LABELS, Person

DATA = {"path": "people.csv", "label": "label", "subject": "id"}
COLOURS = ("blue", "green", "red")
SCHEMA = Schema.model_validate({"columns": [{"type": "category", "name": "colour", "values": COLOURS}]})


class CustodianDriver:
    """Writes the site's file, of six people with two records each, and scripts the controller's terms."""

    def __init__(self, env: Environment) -> None:
        self.env, self.ids = env, [f"person {number}" for number in range(6)]
        self.standings: dict[str, Standing] = {}
        """By pseudonym, what the controller says of a part that is not open."""
        self.people, lines = list[Person](), ["label,colour,id"]
        for number, subject in enumerate(self.ids):
            colours, label = env.rng.choice(COLOURS, 2).tolist(), LABELS[number % len(LABELS)]
            lines += [f"{label},{colour},{subject}" for colour in colours]
            self.people.append(Person(SCHEMA.encode([{"colour": each} for each in colours]), (label, label)))
        (env.home(NORTH) / DATA["path"]).write_text("\n".join(lines), encoding="utf-8")
        env.stand_ins[CONTROLLER].scripts["CheckCustody"] = self._terms

    def commit(self, *numbers: int, schema: Schema = SCHEMA, **binding: Any) -> Sequence[pb.Committed]:
        """Ask it to commit to the people at these places in the file."""
        usual: list[dict[str, Any]] = [
            {"id": self.ids[n], "pseudonym": self.people[n].pseudonym, "sequence": 1} for n in numbers
        ]
        encoding = pb.Encoding(schema=schema.model_dump_json(exclude_none=True))
        asked = pb.CommitRequest(encoding=encoding, bindings=[pb.Binding(**each | binding) for each in usual])
        committed = (
            self.env.client(NORTH, Role.OPERATOR).call("CommitRecords", asked, pb.Commitments).committed
        )
        expect_equal("the number of answers", len(committed), len(numbers))
        return committed

    def committed(self) -> list[pb.Leaf]:
        """As set-up, have it commit to everyone. Each of `people` then has the salt that it chose."""
        with setting_up():
            parts = [peek(each.custody, pb.Custody) for each in self.commit(*range(len(self.ids)))]
            salts = [self.escrowed(part).salt for part in parts]
        self.people = [replace(person, salt=salt) for person, salt in zip(self.people, salts, strict=True)]
        return [pb.Leaf(pseudonym=part.pseudonym, commitment=part.commitment) for part in parts]

    def request(self, person: Person) -> pb.Signed:
        """An erasure request that the controller signs."""
        return self.env.signers[CONTROLLER].sign(person.request(Ground.UNLAWFUL))

    def supplied(self, person: Person, request: pb.Signed | None = None) -> pb.Opening | None:
        """What it supplies for a request, as the auditor would decrypt it."""
        asked = pb.SupplyRequest(requests=[request := request or self.request(person)])
        supplied = self.env.client(NORTH).call("SupplyRecords", asked, pb.Supplies).supplied
        expect_equal("the number of answers", len(supplied), 1)
        expect(supplied[0].ciphertext or supplied[0].lack, "it supplies nothing, and does not say why")
        context = peek(request, pb.ErasureRequest).request_id
        return (
            self.opened(person.pseudonym, context, supplied[0].ciphertext) if supplied[0].ciphertext else None
        )

    def opened(self, pseudonym: str, context: str, ciphertext: bytes) -> pb.Opening:
        """Decrypt with the auditor's key."""
        key = load_envelope_key(self.env.home(AUDITOR) / IDENTITY / "envelope.key")
        envelope = envelopes.of_parts(pseudonym, context, [ciphertext])
        return envelopes.decrypt(envelope, model=envelopes.ANY_MODEL, recipient=AUDITOR, private_key=key)

    def escrowed(self, part: pb.Custody) -> pb.Opening:
        """A part's escrow, opened with the auditor's key."""
        expect_equal("the reader of its escrow", part.escrow_key.reader, NORTH)
        envelope = escrow.envelope_of(part.pseudonym, [escrow.EscrowedPart(part.escrow_key, part.escrow)])
        return escrow.decrypt(envelope, load_envelope_key(self.env.home(AUDITOR) / IDENTITY / "envelope.key"))

    def _terms(self, request: pb.PartClaims, honestly: object) -> pb.CustodyTerms:
        standings = [self.standings.get(claim.pseudonym, Standing.OPEN) for claim in request.claims]
        return pb.CustodyTerms(schema_digest=SCHEMA.digest, escrow=True, standings=standings)
