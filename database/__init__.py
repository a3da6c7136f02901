"""The store of workloads, jobs and trials. It holds data only: no pickles and no code."""

from database.engine.location import Location
from database.queue import JobEnded
from database.records import Best, JobRecord, JobState, Lease, Part, Task, TrialRecord
from database.store import Store

__all__ = [
    "Best",
    "JobEnded",
    "JobRecord",
    "JobState",
    "Lease",
    "Location",
    "Part",
    "Store",
    "Task",
    "TrialRecord",
]
