"""The callbacks that tell a privacy-request tool of a request's status."""

from expunge_gateway.opendsr import callbacks
from gateways import Receiver, request_for, said
from mishaps import eventually


def test_callbacks_are_retried_in_order_and_follow_no_redirect(caller, someone, monkeypatch):
    monkeypatch.setattr(callbacks, "LONGEST_WAIT", 0)
    with Receiver() as other, Receiver(500, 307, 302, redirect=other.url) as receiver:
        request_id = caller.send_request(request_for(someone(), status_callback_urls=[receiver.url]))
        eventually(lambda: receiver.statuses(request_id) == ["in_progress", "completed"])
        assert (len(receiver.attempts), other.attempts) == (5, [])
        caller.assert_signed(*receiver.taken[-1])


def test_a_callback_that_is_given_up_shows_in_the_status(caller, monkeypatch):
    monkeypatch.setattr(callbacks, "ATTEMPTS", 1)
    with Receiver(500) as receiver:
        request_id = caller.send_request(request_for("nobody", status_callback_urls=[receiver.url]))
        eventually(lambda: said(caller.status(request_id)).get("undelivered_callbacks") == 1)
        assert len(receiver.attempts) == 1
