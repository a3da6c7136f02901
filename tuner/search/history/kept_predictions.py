"""Predictions in the cache, so that asking again costs no more than asking for a winner."""

import msgspec

from database import Store
from runners.toolchain import cache
from search_space.ir.workload import Workload
from search_space.records import Setting
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from tuner.results import Result, result_for
from tuner.version import __version__


class _Kept(msgspec.Struct):
    schedule: str
    seconds: float
    nearest: str | None


def predicted(store: Store, workload: Workload, setting: Setting, target: Target) -> Result:
    """`predict`'s answer, which is worked out once for each state of the database."""
    intrinsics = [(name, each.digest) for name, each in target.intrinsics.items()]
    question = workload.key, setting, intrinsics, target.required
    identity = "prediction", __version__, question, store.fingerprint()
    if not (content := cache.find(identity)):
        from tuner.search.history.prediction import predict

        schedule, seconds, nearest = predict(store, workload, setting, target)
        content = msgspec.json.encode(_Kept(schedule.to_json(), seconds, nearest))
        cache.keep(identity, content)
    kept = msgspec.json.decode(content, type=_Kept)
    schedule = Schedule.from_json(kept.schedule)
    return result_for(workload, setting, schedule, kept.seconds, None, None, kept.nearest)
