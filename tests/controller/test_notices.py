import sqlalchemy as sa

from expunge_controller import notices
from expunge_controller.tables import NoticeRow
from simulations import trained


def test_the_controller_settles_only_when_every_batch_of_notices_is_delivered(tmp_path):
    with trained(tmp_path / "run") as client:
        store = client.fleet.servers["controller"].party.store
        notice = {"pseudonym": "0" * 64, "recipient": "a", "event": "erased"}
        with store.transaction() as tx:
            tx.insert_all(
                NoticeRow, (notice | {"notice_id": f"{n:032x}"} for n in range(3 * notices.BATCH + 1))
            )
        client.settle()
        assert set(store.read(sa.select(NoticeRow.delivered))) == {True}
