"""Merges an export into a database. A row that is there already stays as it is."""

import codecs
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, BinaryIO

import msgspec
from sqlalchemy import Connection, select, update

from database.engine.connection import writes
from database.engine.dialects import inserting, upserting
from database.exchange.lines import MAX_KEY, End, Header, JobLine, Line, Race, TaskLine, TrialLine
from database.records import JobState
from database.schema import TRIAL_IDENTITY, jobs, tasks, trials, winners
from database.store import IS_DISTURBED, Store, add_hardware, find_trial, task_number, task_values
from search_space.errors import InputError
from search_space.notation import parse
from search_space.records import Params, Setting, Status
from search_space.schedule.schedule import Schedule

MAX_LINE_BYTES = 16 << 20
_BATCH, _BATCH_BYTES = 1000, 16 << 20
_NAMED_LINES = 10
_UNREADABLE = (UnicodeError, RecursionError, OverflowError)
_LINE = msgspec.json.Decoder(Line)
_PARAMS = msgspec.json.Decoder(Params)
_FEATURES = msgspec.json.Decoder(list[float | bool | None])
"""Version 0.1 wrote a simulator's feature as a bool. Null is a number that is not finite."""


@dataclass
class Imported:
    """What an import did: trials `added` or `known`, lines `refused`, and the first `problems`."""

    added: int = 0
    known: int = 0
    refused: int = 0
    problems: list[str] = field(default_factory=list)


def open_lines(file: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    """The numbered lines after the header. Raises at once if it is not an export."""
    lines = ((n, line) for n, line in enumerate(_bounded_lines(file), 1) if line.strip())
    first = next(lines, (0, b""))[1]
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"'{name}' is not UTF-8 text. Save it as UTF-8.")
    try:
        header = msgspec.json.decode(first.removeprefix(codecs.BOM_UTF8), type=Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InputError(f"'{name}' does not start as 'tuner db export' writes a file.") from None
    header.check_version()
    return lines


def _bounded_lines(file: BinaryIO) -> Iterator[bytes]:
    while line := file.readline(MAX_LINE_BYTES):
        yield line
        while len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
            line = file.readline(MAX_LINE_BYTES)


class Importer:
    """Merges the lines of exports into a store, in batches."""

    def __init__(self, store: Store):
        self.database, self._result = store.database, Imported()
        self._tasks: dict[int, int] = {}
        self._jobs: dict[int, int] = {}
        self._batch: list[tuple[dict[str, Any], Race | None]] = []
        self._may_end = False

    def merge(self, lines: Iterator[tuple[int, bytes]]) -> Imported:
        """Stores the lines. One that cannot be used is left out, and the rest are kept."""
        size = self._number = 0
        for self._number, text in lines:
            try:
                line = self._read(text)
            except (msgspec.DecodeError, InputError, *_UNREADABLE) as error:
                self._refuse(str(error))
                continue
            if isinstance(line, tuple):
                self._tasks[line[0].task] = self._add_task(*line)
            elif isinstance(line, JobLine):
                self._jobs[line.job] = self._add_job(line)
            size += len(text)
            if len(self._batch) >= _BATCH or size > _BATCH_BYTES:
                self._flush()
                size = 0
        self._flush()
        self._end_of_export()
        return self._result

    def _refuse(self, problem: str) -> None:
        self._result.refused += 1
        self._may_end = True
        if len(self._result.problems) < _NAMED_LINES:
            self._result.problems.append(f"line {self._number}: {problem}".partition("\n")[0])

    def _end_of_export(self) -> None:
        if not self._may_end:
            self._refuse("the export is cut short here, before its closing line")

    def _read(self, text: bytes) -> tuple[TaskLine, dict[str, object]] | JobLine | None:
        """Checks a line. A trial joins the batch; a task comes back with its row."""
        if isinstance(line := _LINE.decode(text.removeprefix(codecs.BOM_UTF8)), Header):
            self._end_of_export()
        self._may_end = isinstance(line, End)
        match line:
            case Header():
                # Another export follows, with numbers of its own.
                self._tasks, self._jobs = {}, {}
                line.check_version()
            case TaskLine():
                if not line.hardware.name.isprintable() or len(line.hardware.name) > MAX_KEY:
                    raise InputError("its hardware has no usable name")
                workload = parse(line.text, "its workload", line.name)
                setting = Setting(line.hardware, line.target, line.threads)
                return line, task_values(workload, setting)
            case JobLine():
                ended = line.ended and _stored(line.ended)
                return msgspec.structs.replace(line, started=_stored(line.started), ended=ended)
            case TrialLine():
                self._batch.append((self._trial_values(line), line.won))
        return None

    def _trial_values(self, line: TrialLine) -> dict[str, Any]:
        if line.task not in self._tasks or line.job not in self._jobs:
            raise InputError(f"no earlier line gives its task {line.task} and its job {line.job}")
        seconds = None if line.seconds is msgspec.UNSET else _figure(line.seconds)
        if (line.status is Status.OK) != bool(seconds) or (line.won and not seconds):
            raise InputError("a trial has a time if, and only if, its status is 'ok'")
        schedule = bytes(line.schedule).decode()
        if Schedule.from_json(schedule).variant != line.variant:
            raise InputError("its variant is not its schedule's")
        _PARAMS.decode(line.params)
        _FEATURES.decode(line.features)
        values = msgspec.structs.asdict(line)
        del values["won"]
        values |= {"task": self._tasks[line.task], "job": self._jobs[line.job]}
        return values | {"schedule": schedule, "seconds": seconds, "created": _stored(line.created)}

    @writes
    def _add_task(self, db: Connection, line: TaskLine, values: dict[str, object]) -> int:
        add_hardware(db, line.hardware)
        db.execute(inserting(db, tasks).values(values).on_conflict_do_nothing())
        return task_number(db, values)

    @writes
    def _add_job(self, db: Connection, line: JobLine) -> int:
        """Stores a job as history: no server runs it."""
        is_open = line.state in (JobState.QUEUED, JobState.RUNNING)
        ending = {"state": JobState.INTERRUPTED if is_open else line.state, "ended": line.ended}
        values = {"uid": line.uid, "workloads": line.workloads, "options": line.options}
        statement = inserting(db, jobs).values(values | ending)
        db.execute(statement.values(driver="", started=line.started).on_conflict_do_nothing())
        imported_unfinished = {"driver": "", "state": JobState.INTERRUPTED, "submitted": False}
        db.execute(update(jobs).filter_by(uid=line.uid, **imported_unfinished).values(ending))
        return int(db.execute(select(jobs.c.id).filter_by(uid=line.uid)).scalar_one())

    def _flush(self) -> None:
        if self._batch:
            added = self._add_trials()
            self._result.added += added
            self._result.known += len(self._batch) - added
            self._batch = []

    @writes
    def _add_trials(self, db: Connection) -> int:
        won = [(row, race, find_trial(db, row) is None) for row, race in self._batch if race]
        statement = inserting(db, trials).on_conflict_do_nothing()
        statement = statement.execution_options(preserve_rowcount=True)
        added = db.execute(statement, [row for row, _ in self._batch]).rowcount
        for row, race, is_new in won:
            _set_winner(db, row, race, is_new)
        return added


def _set_winner(db: Connection, row: dict[str, Any], race: Race, is_new: bool) -> None:
    """Makes a trial the winner if it is new and faster. An old one has had its chance to race."""
    key = {"task": row["task"], "variant": row["variant"]}
    standing = select(IS_DISTURBED, winners.c.seconds).select_from(trials.join(winners))
    current = db.execute(standing.where(*(winners.c[n] == v for n, v in key.items()))).first()
    passed = select(trials.c.id).filter_by(status=Status.OK, **{n: row[n] for n in TRIAL_IDENTITY})
    figures = {"seconds": _figure(race.seconds), "spread": _figure(race.spread)}
    if not row["reason"]:  # It may have been timed in quiet since an earlier export.
        disturbed = update(trials).where(trials.c.id == db.scalar(passed), IS_DISTURBED)
        is_new |= bool(db.execute(disturbed.values(seconds=row["seconds"], reason=None)).rowcount)
    rank = bool(row["reason"]), figures["seconds"]
    wins = current is None or (is_new and rank < tuple(current))
    if wins and (trial := db.scalar(passed)):
        db.execute(upserting(db, winners, key, **key, trial=trial, **figures))


def _figure(written: float | None) -> float:
    return math.inf if written is None else written


def _stored(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(tzinfo=None)
