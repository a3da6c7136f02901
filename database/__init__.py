"""The store of workloads, jobs and trials. It holds data only: no pickles and no code."""

from database.records import Best, JobRecord, JobState, Task, TrialRecord
from database.store import Store

__all__ = ["Best", "JobRecord", "JobState", "Store", "Task", "TrialRecord"]
