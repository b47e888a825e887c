"""One line for each outcome. Successes give way to summaries when there are too many to read."""

import logging
import math
import time
from collections.abc import Sequence

from django_pgjobs.states import Ending, Reason, Status, Verdict
from django_pgjobs.text import one_line
from django_pgjobs.worker.held import Held

logger = logging.getLogger("django_pgjobs")

LINES_PER_SECOND = 200
SUMMARY_INTERVAL = 5.0
REPEAT_INTERVAL = 60.0


class Journal:
    def __init__(self) -> None:
        self.summarizing = False
        self._since = 0.0
        self._count = 0
        self._said: dict[str, float] = {}

    @property
    def due(self) -> float:
        return self._since + SUMMARY_INTERVAL if self.summarizing else math.inf

    def succeeded(self, jobs: Sequence[Held]) -> None:
        if not self.summarizing:
            if (now := time.monotonic()) > self._since + 1:
                self._since, self._count = now, 0
            if self._count + len(jobs) > LINES_PER_SECOND:
                self.summarizing, self._since, self._count = True, now, 0
        self._count += len(jobs)
        for job in () if self.summarizing else jobs:
            logger.info("%s succeeded in %.3f s", _name(job), job.duration)

    def summarize(self) -> None:
        if self.summarizing:
            now = time.monotonic()
            if self._count:
                logger.info("%s jobs succeeded in %.1f s", self._count, now - self._since)
            self.summarizing = self._count > LINES_PER_SECOND * (now - self._since)
            self._since, self._count = now, 0

    def ended(self, job: Held, ending: Ending, verdict: Verdict, status: Status) -> None:
        cause = one_line(ending.message)
        if ending.reason == Reason.ERROR:
            cause = f"{one_line(ending.exception.rpartition('.')[2])}: {cause}"
        if status == Status.FAILED:
            logger.error("%s failed on attempt %s: %s", _name(job), job.claim.attempt, cause)
        elif status == Status.CANCELLED:
            logger.info("%s was stopped and cancelled", _name(job))
        elif verdict.charged:
            spent = f"{verdict.budget.failures} of {verdict.budget.max_attempts}"
            text = "%s will retry in %.1f s, having spent attempt %s: %s"
            logger.warning(text, _name(job), verdict.delay, spent, cause)
        else:
            logger.warning("%s was requeued at no attempt: %s", _name(job), cause)

    def returned(self, job: Held, status: Status) -> None:
        if status == Status.CANCELLED:
            logger.info("%s was cancelled", _name(job))
        elif job.snooze is not None:
            logger.info("%s snoozed for %g s", _name(job), job.snooze)

    def unknown(self, job: Held, status: Status) -> None:
        if status == Status.FAILED:
            logger.error("%s failed, as no worker has known its task for a day", _name(job))
        else:
            self.warn_rarely(
                f"No task is named {one_line(job.claim.task_name)} here, so its jobs wait. Deploy "
                'its code, or add its module to PGJOBS["IMPORTS"].'
            )

    def refused(self, job: Held) -> None:
        logger.warning("%s is no longer this worker's, so its outcome was not recorded", _name(job))

    def warn_rarely(self, message: str) -> None:
        """Warn, unless the same was said within the last minute."""
        now = time.monotonic()
        self._said = {text: at for text, at in self._said.items() if at > now - REPEAT_INTERVAL}
        if message not in self._said:
            self._said[message] = now
            logger.warning("%s", message)


def _name(job: Held) -> str:
    return f"Job {job.claim.id} ({one_line(job.claim.task_name)})"
