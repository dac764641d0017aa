"""Rewrites a stored graph with all its checksums right, as only a deliberate edit would."""

import json
import zipfile
import zlib


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def steps_of(path):
    return [json.loads(line) for line in members_of(path)["graph.jsonl"].splitlines()]


def rewritten(path, steps=lambda steps: steps, members=(), manifest=()):
    lines = "".join(json.dumps(step) + "\n" for step in steps(steps_of(path)))
    found = members_of(path) | {"graph.jsonl": lines.encode()} | dict(members)
    old = json.loads(found.pop("manifest.json"))
    old["members"] = {name: [len(data), zlib.crc32(data)] for name, data in found.items()}
    write(path, found | {"manifest.json": json.dumps(old | dict(manifest))})
