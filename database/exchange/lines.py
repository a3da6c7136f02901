"""The lines of an export. Tasks and jobs are numbered as in the database that they came from."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from database.records import JobState
from search_space.errors import InputError
from search_space.records import Hardware, Status

FORMAT_VERSION = 1
MAX_KEY = 600
"""Characters in a field that is indexed, since an index's rows are short."""

Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Key = Annotated[Text, Meta(max_length=MAX_KEY)]
Number = Annotated[int, Meta(ge=0, lt=2**31)]
Seconds = Annotated[float, Meta(gt=0)]
Time = Annotated[datetime, Meta(tz=True)]


class Tagged(msgspec.Struct, tag_field="kind", omit_defaults=True):
    """A line of an export, whose field `kind` says which it is."""


class Header(Tagged, tag="tensor-tuner"):
    """The first line."""

    version: int

    def check_version(self) -> None:
        if self.version != FORMAT_VERSION:
            found = f"The export has format {self.version}, and this release reads {FORMAT_VERSION}"
            raise InputError(f"{found}. Upgrade tensor-tuner.")


class TaskLine(Tagged, tag="task"):
    """A workload in one setting."""

    task: int
    name: str
    text: str
    hardware: Hardware
    target: Key
    threads: Annotated[int, Meta(ge=1, lt=2**31)]


class JobLine(Tagged, tag="job"):
    """A job that has trials."""

    job: int
    uid: Key
    state: JobState
    workloads: list[str]
    options: dict[str, Any]
    started: Time
    ended: Time | None


class Race(msgspec.Struct):
    """A winner's figures in its last race. JSON has null for a number that is not finite."""

    seconds: Seconds | None
    spread: Annotated[float, Meta(ge=0)] | None


class TrialLine(Tagged, tag="trial"):
    """A trial. `won` is its last race, if it is its task's winner.

    A failure has no `seconds`. They are null if they were not finite.
    """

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
    seconds: Seconds | UnsetType | None = UNSET
    reason: str | None = None
    details: dict[str, int | float | None] | None = None
    won: Race | None = None


class End(Tagged, tag="end"):
    """The last line. Without it, the file was cut short."""


Line = Header | TaskLine | JobLine | TrialLine | End
