"""What the untouched model wrote, so that variants which start the same way need not ask again."""

from ihtox_eval.local.decoding import Job
from ihtox_eval.remedies.clocks import Clock
from ihtox_eval.remedies.variant import Variant


class SharedStart:
    """The tokens for one request, up to its end or to where the watcher was sure."""

    def __init__(self) -> None:
        self._tokens: list[int] = []

    def recording(self, job: Job, variant: Variant) -> Job:
        """The same job, which leaves its tokens here if nothing touched them."""

        def follow(new: list[int]) -> Job | None:
            if _is_untouched(job, variant, new):
                self._tokens = new
            return job.next_attempt(new) if job.next_attempt else None

        return job._replace(next_attempt=follow)

    def replay(self, job: Job, variant: Variant) -> list[int] | None:
        """The tokens that `job` would write, if they are known to its end."""
        new: list[int] = []
        for token in self._tokens if _is_untouched(job, variant, self._tokens) else ():
            new.append(token)
            if len(new) == job.budget or job.is_finished(new):
                return new
        return None


def _is_untouched(job: Job, variant: Variant, new: list[int]) -> bool:
    if job.skips_descaling or not variant.descaling.is_on:
        return not job.penalize
    return not (job.penalize or any(Clock(variant, job.prompt).times(new, 0, len(new))))
