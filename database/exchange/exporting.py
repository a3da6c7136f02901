"""A database as JSON Lines, with no host names or paths."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC
from typing import BinaryIO

import msgspec
from sqlalchemy import Connection, Text, cast, select

from database.exchange import lines
from database.schema import hardware, jobs, tasks, trials, winners
from database.store import Store

_PAGE = 2000
_FOLDERS = re.compile(r"(?<![\w/)\]])/(?:[^/\n:'`\"]+/)+")


def write_lines(store: Store, file: BinaryIO) -> Counter[str]:
    """Writes a snapshot of the database. Gives the number of lines of each kind."""
    counts: Counter[str] = Counter()
    encoder = msgspec.json.Encoder()
    with store.database.errors(), store.database.transaction("snapshot") as db:
        for line in _lines(db):
            file.write(encoder.encode(line) + b"\n")
            counts[str(line.__struct_config__.tag)] += 1
    return counts


def without_folders(reason: str) -> str:
    return _FOLDERS.sub("", reason)


def _lines(db: Connection) -> Iterator[lines.Line]:
    yield lines.Header(lines.FORMAT_VERSION)
    for row in db.execute(select(tasks, hardware.c.description).join(hardware).order_by("id")):
        yield lines.TaskLine(row.id, row.name, row.text, row.description, row.target, row.threads)
    has_trials = select(trials.c.id).where(trials.c.job == jobs.c.id).exists()
    for row in db.execute(select(jobs).where(has_trials).order_by(jobs.c.id)):
        times = (time and time.replace(tzinfo=UTC) for time in (row.started, row.ended))
        yield lines.JobLine(row.id, row.uid, row.state, row.workloads, row.options, *times)
    yield from _trials(db)
    yield lines.End()


def _trials(db: Connection) -> Iterator[lines.TrialLine]:
    races = {row.trial: lines.Race(row.seconds, row.spread) for row in db.execute(select(winners))}
    as_text = ("schedule", "params", "features")
    columns = (cast(c, Text).label(c.name) if c.name in as_text else c for c in trials.c)
    query, last = select(*columns).order_by(trials.c.id).limit(_PAGE), 0
    while rows := db.execute(query.where(trials.c.id > last)).all():
        names, last = rows[0]._fields, rows[-1].id
        for row in (dict(zip(names, row, strict=True)) for row in rows):
            row |= {name: msgspec.Raw(row[name]) for name in as_text}
            row["created"] = row["created"].replace(tzinfo=UTC)
            if row["seconds"] is None:
                del row["seconds"]
            row["reason"] = row["reason"] and without_folders(row["reason"])
            yield lines.TrialLine(won=races.get(row.pop("id")), **row)
