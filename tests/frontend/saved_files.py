"""Takes saved files apart and puts them together again, as a user's tools might."""

import io
import json
import zipfile

import numpy as np


def unzipped(path):
    """The JSON, and the other members' bytes by name."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("program.json")), members


def zipped(path, program, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("program.json", program if isinstance(program, str) else json.dumps(program))
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()
