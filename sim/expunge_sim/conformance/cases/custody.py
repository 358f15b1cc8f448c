"""A site that is a custodian, and what the holder, the auditor and the controller owe its subjects."""

from dataclasses import replace

from expunge import v1 as pb
from expunge.errors import Reason
from expunge.evidence import certificates, envelopes
from expunge.evidence.commitments import commit_records
from expunge.evidence.signing import peek
from expunge.features.schema import Schema
from expunge.vocabulary import Action, RequestState, Role, Standing
from expunge_sim.conformance.case import Cases
from expunge_sim.conformance.drivers.auditor import AuditorModel, claim_for
from expunge_sim.conformance.drivers.controller import ControllerDriver
from expunge_sim.conformance.drivers.custodian import COLOURS, DATA, SCHEMA, CustodianDriver
from expunge_sim.conformance.drivers.processor import ProcessorModel
from expunge_sim.conformance.environment import AUDITOR, CONTROLLER, NORTH, SOUTH, Environment
from expunge_sim.conformance.expectations import expect, expect_equal, refused, setting_up
from expunge_sim.conformance.people import Person, new_people, records_of
from expunge_sim.conformance.standins import down

processor, auditor, controller = Cases(Role.PROCESSOR), Cases(Role.AUDITOR), Cases(Role.CONTROLLER)
SITE = "protocol.md#what-a-custodian-must-do"
OTHERS = "protocol.md#sites-as-custodians"
TAG = "custody"


@processor("custody.commit", SITE, TAG, data=DATA)
def commit(env: Environment) -> None:
    """It commits once to each person's encoded records, and binds their id to one pseudonym."""
    site = CustodianDriver(env)
    person, answers = site.people[0], (site.commit(0)[0], site.commit(0)[0])
    first, again = (env.keyring.verify(each.custody, pb.Custody, Role.PROCESSOR, NORTH) for each in answers)
    opening = site.escrowed(first)
    expect(opening.records == records_of([person]), "its escrow has other records than the file")
    expect((first.commitment, first.rows) == (commit_records(opening), 2), "its statement fits no escrow")
    expect(first.commitment == again.commitment, "a repeat got another commitment")
    other = site.commit(0, pseudonym=site.people[1].pseudonym)[0]
    expect_equal("the refusal of a second pseudonym", other.reason, Reason.ALREADY_EXISTS.name)


@processor("custody.schema", SITE, TAG, data=DATA)
def schema(env: Environment) -> None:
    """It encodes with no schema but the one whose digest the controller gives."""
    other = Schema.model_validate(
        {"columns": [{"type": "category", "name": "colour", "values": COLOURS[1:]}]}
    )
    with refused("a schema of the caller's own", Reason.NOT_ALLOWED):
        CustodianDriver(env).commit(0, schema=other)


@processor("custody.train", SITE, TAG, data=DATA)
def train(env: Environment) -> None:
    """It trains on exactly the delivered parts, and refuses one that it does not have."""
    leaves = (site := CustodianDriver(env)).committed()
    model = ProcessorModel(env, site.people[:4], layout=SCHEMA.layout)
    with refused("a part with another commitment", Reason.WRONG_STATE):
        model.deliver([], parts=[pb.Leaf(pseudonym=leaves[0].pseudonym, commitment=leaves[1].commitment)])
    model.deliver([], parts=leaves[:4])
    model.fit()
    model.apply(model.order(Action.SERVE))
    model.expect_holds(model.people)


@processor("custody.supply", SITE, TAG, data=DATA)
def supply(env: Environment) -> None:
    """It supplies a part to the auditor, and only for a request that is properly signed."""
    (site := CustodianDriver(env)).committed()
    person = site.people[0]
    expect(site.supplied(person) == person.opening, "it did not supply the part that it committed to")
    with refused("a request that a processor signed", Reason.BAD_SIGNATURE):
        site.supplied(person, env.signers[SOUTH].sign(peek(site.request(person), pb.ErasureRequest)))


@processor("custody.drop", SITE, TAG, data=DATA)
def drop(env: Environment) -> None:
    """DropRecords leaves it the encoded records of those who are spared, and of nobody else."""
    (site := CustodianDriver(env)).committed()
    asked = pb.DropRequest(held=[site.people[0].pseudonym], restricted=[site.people[1].pseudonym])
    env.keyring.verify(
        env.client(NORTH).call("DropRecords", asked, pb.Signed), pb.Destruction, Role.PROCESSOR, NORTH
    )
    left = [site.supplied(person) is not None for person in site.people[:3]]
    expect_equal("which of a held, a restricted and another subject it supplies", left, [True, True, False])


@processor("custody.destroy", SITE, TAG, data=DATA)
def destroy(env: Environment) -> None:
    """It signs for destroying a part, says that its file has the rows, and takes them back only if asked."""
    (site := CustodianDriver(env)).committed()
    asked = pb.DestroyRequest(requests=[site.request(person := site.people[0])])
    (signed,) = env.client(NORTH).call("DestroyRecords", asked, pb.Destructions).destructions
    statement = env.keyring.verify(signed, pb.Destruction, Role.PROCESSOR, NORTH)
    expect_equal("the scope", statement.scope, peek(asked.requests[0], pb.ErasureRequest).request_id)
    expect(statement.kept, "it does not say that its file still has the subject")
    expect(site.supplied(person) is None, "it still supplies the destroyed part")
    expect_equal(
        "the refusal of an erased id", site.commit(0, sequence=2)[0].reason, Reason.ALREADY_ERASED.name
    )
    expect(site.commit(0, sequence=2, again=True)[0].HasField("custody"), "the subject cannot return")


@processor("custody.restore", SITE, TAG, "restart", data=DATA)
def restore(env: Environment) -> None:
    """When it starts, it destroys the parts that the controller says are erased, and keeps the others."""
    (site := CustodianDriver(env)).committed()
    site.standings[site.people[0].pseudonym] = Standing.ERASED
    env.restart()
    left = [site.supplied(person) is not None for person in site.people[:2]]
    expect_equal("which of an erased and another subject it supplies", left, [False, True])


@processor("erase.parts", OTHERS)
def erase_parts(env: Environment) -> None:
    """A holder erases a subject whose commitment is of several parts."""
    people = [replace(person, divided=len(person.labels) > 1) for person in new_people(env.rng)]
    model = ProcessorModel(env, people).served()
    model.change(Action.ERASE, people[1])
    model.expect_holds([people[0], *people[2:]])


@auditor("records.parts", OTHERS)
def check_parts(env: Environment) -> None:
    """CheckRecords passes an envelope with a subject's parts in any order, and none that lacks one."""
    people = [replace(person, divided=len(person.labels) > 1) for person in new_people(env.rng)]
    person, context = AuditorModel(env, people).sealed().people[1], "a" * 32
    both = [part.envelope(env.entry(AUDITOR), context).ciphertext for part in person.parts]
    asked = [envelopes.of_parts(person.pseudonym, context, each) for each in (both, both[::-1], both[:1])]
    checks = env.client(AUDITOR).call("CheckRecords", pb.Envelopes(envelopes=asked), pb.RecordChecks)
    refusals = list(map(bool, checks.refusals))
    expect_equal("which of both parts, both reversed and one it refuses", refusals, [False, False, True])


@auditor("certify.custodians", OTHERS)
def certify_custodians(env: Environment) -> None:
    """It certifies only once each custodian that the controller names has signed for this request."""
    claim = claim_for(env, new_people(env.rng)[0], env.unique("purpose"))
    scope = peek(claim.destruction, pb.Destruction).scope

    def certificate(*statements: pb.Destruction) -> str:
        signed = map(env.signers[NORTH].sign, statements)
        whole = pb.Destruction(scope=scope, custodians=[NORTH], statements=signed)
        claim.destruction.CopyFrom(env.signers[CONTROLLER].sign(whole))
        return (
            env.client(AUDITOR)
            .call("Certify", pb.CertifyRequest(claims=[claim]), pb.Certificates)
            .certificates[0]
            .json
        )

    expect(not certificate(), "it certified without the custodian's statement")
    expect(not certificate(pb.Destruction(scope="a" * 32)), "it took a statement about another request")
    expect(not certificate(pb.Destruction(scope=scope, kept=["a file"])), "it hid what the custodian keeps")
    expect(text := certificate(pb.Destruction(scope=scope)), "it withheld the certificate")
    certificates.verify(text, env.entry(AUDITOR).signing_keys)


def _enrollee(driver: ControllerDriver, person: Person, *sites: str) -> pb.Enrollee:
    """With the first of the person's parts, one at each of these sites."""
    enrollee = driver.enrollee(replace(person, divided=True))
    enrollee.ClearField("opening")
    for site, part in zip(sites, person.parts, strict=False):
        custody = pb.Custody(pseudonym=person.pseudonym, commitment=commit_records(part.opening))
        custody.rows, custody.sequence, custody.held = 1, 1, True
        enrollee.custodies.append(driver.env.signers[site].sign(custody))
    return enrollee


@controller("enrol.parts", OTHERS, TAG)
def enrol_parts(env: Environment) -> None:
    """It enrols a subject from sites' statements, if those are all the parts that the subject signed for."""
    driver = ControllerDriver(env, enrol=False)
    person = driver.people[1]
    with refused("an enrolment that lacks a part", Reason.RECORDS_MISMATCH):
        driver.enrol(_enrollee(driver, person, NORTH))
    with refused("a part that the auditor signed", Reason.BAD_SIGNATURE):
        driver.enrol(_enrollee(driver, person, NORTH, AUDITOR))
    driver.enrol(_enrollee(driver, person, NORTH, SOUTH))
    expect_equal(
        "the custodians", sorted(each.site for each in driver.access(person).custodians), [NORTH, SOUTH]
    )


@controller("request.custodians", OTHERS, TAG)
def request_custodians(env: Environment) -> None:
    """A request waits until every custodian has signed for destroying its part."""
    driver = ControllerDriver(env, enrol=False)
    with setting_up():
        driver.enrol(_enrollee(driver, driver.people[1], NORTH, SOUTH))
    env.stand_ins[SOUTH].scripts["DestroyRecords"] = down
    request = driver.order_erasure(driver.people[1])
    driver.expect_request("a request whose custodian is down", request, RequestState.WAITING)
    env.stand_ins[SOUTH].scripts.clear()
    text = driver.expect_request("the request", request, RequestState.ERASED).certificate
    statement = peek(
        certificates.verify(text, env.entry(AUDITOR).signing_keys).erasure.destruction, pb.Destruction
    )
    expect_equal("who signed", sorted(each.signer for each in statement.statements), [NORTH, SOUTH])


case = [*processor, *auditor, *controller]
