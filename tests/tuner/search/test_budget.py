import math
from dataclasses import replace
from types import SimpleNamespace

from database import Part
from runners.workers.worker import Drift
from search_space.records import Outcome, Status
from tuner.search.budget import DEFAULT_SECONDS, Budget
from tuner.search.sharing import Account, SharedBudget
from tuner.tuning.finals import Entry, Shortlist


def trials_until_stop(budget, times):
    for seconds in times:
        if reason := budget.reason_to_stop():
            return budget.done, reason
        budget.record(seconds)
    return None


def test_without_a_budget_a_search_lasts_while_it_gains():
    gains = [1e-3 * 0.95**n for n in range(60)]
    assert trials_until_stop(Budget(None, None), gains + gains[-1:] * 99) == (110, "gains stopped")
    assert trials_until_stop(Budget(None, 150), [1e-3] * 999) == (150, "the trials were used up")


def test_the_default_time_is_under_thirty_seconds():
    budget = Budget(None, None)
    budget.started -= 29
    assert trials_until_stop(budget, [1e-3] * 9) == (1, "the time was used up")


def test_time_ends_a_search_only_once_a_kernel_has_passed_or_none_will():
    assert trials_until_stop(Budget(1e-9, None), [None, None, 1e-3, 1e-3])[0] == 3
    assert trials_until_stop(Budget(1e-9, None), [None] * 999)[0] == 32


def shared_out(times, total):
    """The seconds that each workload gets, when its best time after `n` trials is `times[i](n)`."""
    accounts = [Account(None, Part(0, "", "")) for _ in times]
    shared = SharedBudget(accounts, total, None, None)
    for account, budget in shared.turns():
        trials, spent = account.part.trials + round(10 * budget.seconds), account.part.seconds
        shared.started -= budget.seconds
        part = replace(account.part, trials=trials, seconds=spent + budget.seconds)
        account.charge(part, times[accounts.index(account)](trials))
    return [account.part.seconds for account in accounts]


def test_shared_time_goes_to_the_slow_and_to_those_that_still_gain():
    quick, slow, gaining = shared_out(
        [lambda n: 1e-5, lambda n: 1e-3, lambda n: 0.997**n * 1e-3], 90
    )
    assert 0 < quick < slow < gaining
    assert 89 <= quick + slow + gaining <= 90.5


def test_a_search_allows_for_the_machines_drift_and_waits_out_a_disturbance():
    timings = iter([2.0, 2.0, 1.125, 1.125, 1.0])
    worker = SimpleNamespace(measure=lambda *_: Outcome(Status.OK, next(timings)))
    drift = Drift(worker)
    drift.check()
    assert drift.corrected("first", 1.0, math.inf) == 1.0
    drift.check()
    assert (drift.corrected("as quick", 1.125, 1.0), drift.anchor) == (1.0, "first")
    assert drift.corrected("quicker, while it is still slow", 1.125 * 0.9375, 1.0) == 0.9375
    assert drift.corrected("no quicker: it has sped up again", 1.0, 0.9375) == 1.0
    assert (drift.corrected("much quicker", 0.5, 0.9375), drift.anchor) == (0.5, "much quicker")


def test_the_fastest_as_measured_reach_the_final_whatever_drift_suggests():
    shortlist = Shortlist()
    shortlist.add(Entry(1.0, 1.0, "quick"))
    for n in range(20):
        shortlist.add(Entry(2.0 + n, 0.5 - n / 100, n))
    assert [entry.record for entry in shortlist.entries] == ["quick", 0, 1, 2, 19, 18, 17, 16]


def test_a_resumed_search_has_only_what_is_left_of_the_default_time():
    account = Account(None, Part(0, "layer", "", trials=30, seconds=20.0))
    assert account.budget(None, None).time_limit == DEFAULT_SECONDS - 20
