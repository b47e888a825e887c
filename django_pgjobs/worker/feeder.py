"""Claim jobs for free slots and, while jobs are short, a little ahead of them."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from django_pgjobs.store import claim, finish, gates
from django_pgjobs.store.claim import Claim, Lane, Owner
from django_pgjobs.store.connection import ControlConnection, ControlError
from django_pgjobs.store.gates import Gate
from django_pgjobs.store.reply import Row
from django_pgjobs.worker import channel
from django_pgjobs.worker.gates import Gates
from django_pgjobs.worker.held import Held
from django_pgjobs.worker.lanes import Lanes
from django_pgjobs.worker.pace import SHORT
from django_pgjobs.worker.pool import Pool
from django_pgjobs.worker.process import ExecutorProcess

# An executor holds at most this much work that it has not started, and this many jobs.
RESERVE_SECONDS = 0.04
MAX_RESERVE = 1_500
MAX_CLAIM = 2_000
# A job not started by then goes back, which leaves 100 ms to have it ready again within 250.
START_WITHIN = 0.15

T = TypeVar("T")


class Room(NamedTuple):
    executor: ExecutorProcess
    slots: int
    reserve: int
    # The slots that are free or busy with a short job, and so will work off a reserve.
    flowing: int
    # Whether its reserve is half empty.
    is_low: bool = False


class Feeder:
    def __init__(
        self, db: ControlConnection, owner: Owner, pool: Pool, lanes: Lanes, gates: Gates
    ) -> None:
        self.db = db
        self.owner = owner
        self.pool = pool
        self.lanes = lanes
        self.gates = gates
        self.threads = pool.boot.threads
        self.due = 0.0
        # Tokens of claims whose replies never came, and until when each might still commit.
        self.unanswered: dict[int, float] = {}
        self._ticket = 0
        self._sent_at = 0.0
        # The reserve grows by doubling while claims fill it, so that little is locked in vain.
        self._window = 0
        self._take_backs = 0

    def feed(self) -> None:
        self.due = math.inf
        # A reserve that expired was too much, whatever the jobs' pace says.
        if self._take_backs != self.pool.take_backs:
            self._take_backs, self._window = self.pool.take_backs, 0
        rooms = self._rooms()
        self._make_room_for_suspect(rooms)
        # Wait for a reason, and then top all up, as a batch is what makes a claim cheap.
        if not any(room.slots or (room.reserve and room.is_low) for room in rooms):
            return
        for lookout in (self.lanes, self.gates):
            if time.monotonic() >= lookout.survey_due:
                lookout.survey()
        if self._place_suspect(rooms):
            self.due = 0
        elif lanes := self.lanes.first(self.gates.urgency):
            self._claim(rooms, lanes)
            self.due = 0
        elif self.gates:
            # Such a job is never reserved ahead, so any reserve is left to run out.
            if slots := sum(room.slots for room in rooms):
                rows = self._claim_gated(self.gates.share(slots))
                self._deal(rooms, rows, slots)
                self.due = 0
        else:
            self.due = min(self.lanes.survey_due, self.gates.survey_due)

    def put_back_unanswered(self) -> None:
        if finish.put_back_unseen(self.db, self.unanswered):
            self.lanes.wake()
            self.gates.wake()
        now = time.monotonic()
        self.unanswered = {token: end for token, end in self.unanswered.items() if end > now}

    def _rooms(self) -> list[Room]:
        pool = self.pool
        # Retiring executors still count, so that no more than the promised number run at once.
        spare = pool.processes * self.threads
        spare -= sum(min(e.load, self.threads) + len(e.stopped) for e in pool.executors)
        reserve = not self._suspect_needs_room()
        rooms = []
        for executor in sorted(pool.executors, key=lambda e: e.load):
            able = executor.thread_ids and executor.is_serving and not executor.silent
            if able and not executor.runs_suspect:
                rooms.append(self._room(executor, spare, reserve=reserve))
                spare -= rooms[-1].slots
        return rooms

    def _suspect_needs_room(self) -> bool:
        return (self.lanes.suspect_waits or self.gates.suspect_waits) and not self.pool.runs_suspect

    def _make_room_for_suspect(self, rooms: list[Room]) -> None:
        """Ask for one more executor, as one with several threads may never fall idle."""
        if self.threads > 1:
            crowded = self._suspect_needs_room() and all(room.executor.load for room in rooms)
            self.pool.wanted = self.pool.processes + (crowded or self.pool.runs_suspect)

    def _room(self, executor: ExecutorProcess, spare: int, *, reserve: bool) -> Room:
        pool = self.pool
        quota = (pool.max_jobs or math.inf) - executor.started - len(executor.waiting)
        free = max(self.threads - executor.load, 0)
        slots = int(max(min(free, spare, quota), 0))
        if not (reserve and self._window and slots == free and pool.pace.recent <= SHORT):
            return Room(executor, slots, 0, 0)
        young = pool.pauser.job_time() - SHORT
        flowing = self.threads - sum(
            job.started_at < young or not pool.pace.is_short(job.claim.task_name)
            for job in executor.running.values()
        )
        target = min(int(flowing * RESERVE_SECONDS / pool.pace.recent), MAX_RESERVE)
        held = max(executor.load - self.threads, 0)
        wanted = int(max(min(target - held, quota - slots), 0))
        return Room(executor, slots, wanted, flowing, is_low=held <= target // 2)

    def _place_suspect(self, rooms: list[Room]) -> bool:
        """Give an idle executor a job that must run alone, and apart from others of its kind."""
        if not self._suspect_needs_room():
            return False
        if not (idle := [room.executor for room in rooms if room.slots and not room.executor.load]):
            return False
        if self.lanes.suspect_waits:
            self.lanes.suspect_waits = False
            queues = self.lanes.queues
            rows = self._send(lambda token: claim.claim_suspect(self.db, self.owner, token, queues))
        else:
            rows = self._claim_gated(self.gates.suspect(), suspect=True)
        self._hand_over(idle[0], rows)
        return True

    def _claim_gated(self, depths: dict[Gate, int], *, suspect: bool = False) -> list[Row]:
        # A gate's priority is that of a job that may have gone. The next must not jump the queue.
        rivals = (self.gates.next_priority, self.lanes.next_priority)
        floor = gates.ANY_PRIORITY if suspect else max(rivals)
        taken = self._send(
            lambda token: gates.take(
                self.db, self.owner, token, depths, floor=floor, suspect=suspect
            )
        )
        self.gates.advance(depths, {row[0]: gate for gate, row in taken})
        return [row for _, row in taken]

    def _claim(self, rooms: list[Room], lanes: list[Lane]) -> None:
        slots = sum(room.slots for room in rooms)
        room_ahead = sum(room.reserve for room in rooms)
        reserve = min(room_ahead, self._window)
        # Admit only tasks of which the deepest reserve would still be little work.
        depths = [
            (len(room.executor.waiting) + room.reserve * reserve / room_ahead) / room.flowing
            for room in rooms
            if room.reserve
        ]
        tasks = self.pool.pace.tasks_within(1.5 * RESERVE_SECONDS / max(depths)) if reserve else []
        if reserve:
            self.db.meanwhile = self._keep_server_busy
        rows = self._send(
            lambda token: claim.claim(
                self.db, self.owner, token, lanes, slots=slots, reserve=reserve, short_tasks=tasks
            )
        )
        last = Claim._make(rows[-1]) if rows else None
        self.lanes.advance(lanes, last, exhausted=len(rows) < slots)
        full = len(rows) == slots + reserve
        # After a claim that fell short, the next job needs a free slot, or there is none.
        self._window = min(2 * max(self._window, len(rows)), MAX_CLAIM) if full else 0
        self._deal(rooms, rows, slots)

    def _deal(self, rooms: list[Room], rows: list[Row], slots: int) -> None:
        for room, share in zip(rooms, _share(rooms, rows, slots), strict=True):
            self._hand_over(room.executor, share)

    def _keep_server_busy(self) -> None:
        """
        While the server claims, gather the next successes. It then records those while the
        claimed jobs are handed over, so that neither side waits for the other.
        """
        for executor in self.pool.executors:
            self.pool.collect(executor)
        self.pool.recorder.send_ahead()

    def _send(self, statement: Callable[[int], T]) -> T:
        token = claim.new_token()
        self._sent_at = time.monotonic()
        try:
            return statement(token)
        except ControlError:
            if not self.db.is_open:
                self.unanswered[token] = time.monotonic() + self.owner.lease
            raise
        finally:
            self.db.meanwhile = None

    def _hand_over(self, executor: ExecutorProcess, rows: list[Row]) -> None:
        if not rows:
            return
        first, self._ticket = self._ticket, self._ticket + len(rows)
        expiry = time.monotonic() + START_WITHIN
        executor.send(channel.RUN, first, expiry, self.pool.recorder.journal.summarizing, rows)
        paused, waiting = self.pool.pauser.total_paused(), executor.waiting
        for ticket, row in enumerate(rows, first):
            waiting[ticket] = Held(tuple.__new__(Claim, row), self._sent_at, expiry, paused)


def _share(rooms: list[Room], rows: list[Row], slots: int) -> list[list[Row]]:
    """Deal the first jobs out to the free slots, and split the rest by room."""
    shares: list[list[Row]] = [[] for _ in rooms]
    turns = sorted((turn, n) for n, room in enumerate(rooms) for turn in range(room.slots))
    for (_, n), row in zip(turns, rows, strict=False):
        shares[n].append(row)
    ahead, room_left = rows[slots:], sum(room.reserve for room in rooms)
    for share, room in zip(shares, rooms, strict=True):
        if ahead and room.reserve:
            count = math.ceil(len(ahead) * room.reserve / room_left)
            share += ahead[:count]
            ahead, room_left = ahead[count:], room_left - room.reserve
    return shares
