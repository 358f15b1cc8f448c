"""Each file of each party is damaged in turn. It is named, or it is mended, and nothing else is lost."""

import shutil

import pytest

from expunge.errors import ExpungeError
from expunge.vocabulary import Exemption
from expunge_operator.results.writing import Results
from mishaps import MODELS, SMALL, assert_certified, assert_nobody_is_blamed, assert_serves, eventually
from oracles import assert_trained_on, without
from simulations import trained

HARMS = {
    "torn": lambda path, data: path.write_bytes(data[: len(data) // 2]),
    "garbage": lambda path, data: path.write_bytes(b"\xff\x00junk" * (len(data) // 6 + 1)),
    "deleted": lambda path, data: path.unlink(),
}


def kinds_of_file(home):
    """Every file, with a blob's two files by their folder, since their names change."""
    files = [path.relative_to(home) for path in home.rglob("*") if path.is_file()]
    return sorted({path.parent / "*" if path.parent.name in ("keys", "blobs") else path for path in files})


@pytest.mark.parametrize("party", ["controller", "auditor", "a", "b"])
def test_each_file_of_a_party(tmp_path, party):
    with trained(tmp_path / "run", models=MODELS, **SMALL | {"data": {"limit": 40}}) as client:
        people, home = iter(client.population.members), client.folder.party(party)
        client.hold(client.population.members[-1], Exemption.LEGAL_CLAIMS, "a claim")
        erased = [next(people)]
        requests = [client.erase(erased[0])]
        client.fleet.stop(party)
        for pattern in kinds_of_file(home):
            for harm in HARMS.values():
                path = next(home.glob(str(pattern)))
                shutil.rmtree(tmp_path / "whole", ignore_errors=True)
                shutil.copytree(home, tmp_path / "whole")
                harm(path, path.read_bytes())
                try:
                    client.fleet.start(party)
                except (ExpungeError, OSError) as error:
                    assert path.name in str(error), (pattern, error)
                    shutil.copy(tmp_path / "whole" / path.relative_to(home), path)
                    continue
                assert_serves(client, without(client, *erased))
                eventually(lambda: client.recheck() == [])
                eventually(lambda: not any(trouble.blocking for trouble in client.register().troubles))
                Results(client).write()
                client.fleet.stop(party)
                if party == "controller" and pattern.name == "*":
                    # Nobody else has the hold's reason, and the next harm needs a file to strike.
                    shutil.copy(tmp_path / "whole" / path.relative_to(home), path)
        client.fleet.start(party)
        erased.append(next(people))
        assert client.erase(erased[-1]).state == "erased"
        assert_trained_on(client, "model", without(client, *erased))
        assert_nobody_is_blamed(client)
        assert_certified(client, requests)
        assert [hold.ended for hold in client.register().holds] == [False]
