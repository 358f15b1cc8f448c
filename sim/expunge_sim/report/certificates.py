"""Checking a run's certificates afresh, for the page to show and hand out."""

from pathlib import Path

from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.runtime.clock import day_of
from expunge.runtime.keys.identity import read_public_keys
from expunge_operator.results import Json
from expunge_operator.results.explanation import schemas_named

# A certificate is several kilobytes, so the page carries only the latest and names the files of the rest.
CARRIED = 100


def check_certificates(folder: Path, requests: list[Json]) -> list[Json]:
    """For each of the latest certified requests, its certificate or the `problem` with it."""
    certified = [request for request in requests if request["certificate"]]
    return [_check(folder, request) for request in certified[-CARRIED:]]


def _check(folder: Path, request: Json) -> Json:
    found = {"request": request["id"], "problem": None}
    try:
        text = (folder / request["certificate"]).read_text(errors="replace")
        verified = certificates.verify(text, read_public_keys(folder / "auditor.pub"))
        if verified.erasure.request_id != request["id"]:
            raise ExpungeError(Reason.BAD_PROOF, "it is about another request")
    except ExpungeError as error:
        return found | {"problem": error.message}
    except OSError as error:
        return found | {"problem": f"{Path(error.filename).name} cannot be read"}
    return found | {
        "text": text,
        "digest": verified.digest,
        "schemas": schemas_named(verified.erasure),
        "entry": verified.index + 1,
        "signed": day_of(verified.erasure.certified.seconds),
    }
