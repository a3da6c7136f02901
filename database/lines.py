"""The lines of an export. Tasks and jobs are numbered as in the database that they came from."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from database.records import JobState
from search_space.records import Hardware, Status

FORMAT_VERSION = 1
MAX_KEY = 300
"""Characters in a field that is indexed, since an index's rows are short."""

Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Key = Annotated[Text, Meta(max_length=MAX_KEY)]
Number = Annotated[int, Meta(ge=0, lt=2**31)]
Seconds = Annotated[float, Meta(gt=0)]
Time = Annotated[datetime, Meta(tz=True)]


class Tagged(msgspec.Struct, tag_field="kind", omit_defaults=True):
    pass


class Header(Tagged, tag="tensor-tuner"):
    version: int


class TaskLine(Tagged, tag="task"):
    task: int
    name: Text
    text: Text
    hardware: Hardware
    target: Key
    threads: Annotated[int, Meta(ge=1, lt=2**31)]


class JobLine(Tagged, tag="job"):
    job: int
    uid: Key
    state: JobState
    workloads: list[Text]
    options: dict[str, Any]
    started: Time
    ended: Time | None


class Race(msgspec.Struct):
    seconds: Seconds
    spread: Annotated[float, Meta(ge=0)]


class TrialLine(Tagged, tag="trial"):
    """`won` is its last race, if it is its task's winner."""

    task: int
    job: int
    created: Time
    status: Status
    toolchain: Text
    source: Key
    variant: Key
    schedule: msgspec.Raw
    params: msgspec.Raw
    features: msgspec.Raw
    feature_version: Number
    seconds: Seconds | None = None
    reason: Text | None = None
    details: dict[Text, int] | None = None
    won: Race | None = None


class End(Tagged, tag="end"):
    """Without it, the file was cut short."""


Line = Header | TaskLine | JobLine | TrialLine | End
