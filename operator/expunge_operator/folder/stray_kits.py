"""Files in `subjects/` that are damaged or under the wrong name, and whose records they hold."""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from expunge.client.kits import Kit
from expunge.errors import ExpungeError
from expunge.runtime.storage.files import replace_file
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.folder.pseudonyms import PseudonymList

_FIELD = re.compile(rb'"(subject|key)"\s*:\s*("(?:[^"\\]|\\.)*")')


def stray_kits(folder: OperatorFolder) -> list[Path]:
    """Among a million files, only the strays and those that changed since the last look are read."""
    began, last = time.time_ns(), folder.read_note("strays", {})
    since, known, found = last.get("since", 0), set(last.get("names", ())), []
    with os.scandir(folder.subjects.kits) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                unknown = entry.name in known or entry.stat().st_ctime_ns >= since
                if unknown and entry.is_file() and is_stray(folder, path := Path(entry.path)):
                    found.append(path)
    with suppress(OSError):
        # File times lag the clock a little.
        noted = {"since": began - 10**9, "names": [path.name for path in found]}
        replace_file(folder.harness / "strays.json", json.dumps(noted))
    return found


def is_stray(folder: OperatorFolder, path: Path) -> bool:
    """Whether a file may show records, and is not the kit of the subject whom it is named for."""
    try:
        kit = Kit.read(path)
    except (ExpungeError, OSError):
        return path.exists()
    return kit.filled and folder.subjects.path(kit.subject) != path


def owners(enrolled: PseudonymList, path: Path) -> set[str]:
    """The pseudonyms of the person whose kit a file was: by its key if that was enrolled, or else its id."""
    fields: dict[bytes, str] = {}
    with suppress(OSError):
        for name, text in _FIELD.findall(path.read_bytes()):
            with suppress(ValueError):
                fields.setdefault(name, json.loads(text))
    with suppress(KeyError, ValueError):
        pseudonym = Kit.model_validate_json(json.dumps({"subject": "", "key": fields[b"key"]})).pseudonym
        if pseudonym in enrolled.copies or pseudonym in enrolled.pseudonyms.values():
            return {pseudonym}
    return {each.pseudonym for each in enrolled.identities(fields.get(b"subject", ""))}
