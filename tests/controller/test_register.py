"""The register's counts are right, and no everyday call reads a row for each subject in a transaction."""

from collections import Counter

from expunge.vocabulary import Exemption, Right
from expunge_controller.tables import BasisRow, MemberRow, RecordBlobRow, SubjectRow
from simulations import trained

MANY = 5_000


def add_subjects(store):
    """As many rows as enrolment and training would make."""
    rows = {
        SubjectRow: {"site": "a", "commitment": b"c", "sequence": 1, "receipt": b""},
        BasisRow: {"purpose": "training", "basis": "consent", "notice_version": "1", "given": 0},
        MemberRow: {"model": "model", "site": "a", "present": True, "first_version": 1},
        RecordBlobRow: {"store": "escrow", "blob": "none"},
    }
    with store.transaction() as tx:
        for table, values in rows.items():
            tx.insert_all(table, (values | {"pseudonym": f"{number:032x}"} for number in range(MANY)))


def counted(client):
    register = client.register()
    return register.models[0].subjects, register.purposes[0].subjects, register.escrow_held


def test_everyday_calls_run_no_long_statement_under_the_lock(tmp_path):
    with trained(tmp_path, data={"limit": 24, "late": ["7"]}, escrow=True) as client:
        store, (first, second, *_) = client.fleet.servers["controller"].party.store, client.people.members
        assert counted(client) == (23, 23, 23)
        add_subjects(store)
        steps, statements = Counter(), [""]
        with store.transaction():
            driver = store._connection.connection.driver_connection
            driver.set_trace_callback(statements.append)
            driver.set_progress_handler(lambda: steps.update([len(statements) - 1]), 100)

        assert counted(client) == (MANY + 23,) * 3
        assert client.erase(first).state == "erased"
        client.lift(client.hold(second, Exemption.LEGAL_CLAIMS, "a case").hold_id)
        client.exercise(second, Right.RESTRICT)
        client.consent(["7"], expires_days=1)
        assert len(client.histories().histories) == 2
        assert counted(client) == (MANY + 22, MANY + 23, MANY + 23)
        client.advance(2)
        assert counted(client)[1] == MANY + 22
        client.settle()

        assert steps and {statements[place] for place, count in steps.items() if count * 100 > MANY} == set()
