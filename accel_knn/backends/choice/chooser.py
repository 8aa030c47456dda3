"""What backend="auto" takes: of the back ends that can do a job, the one that says it would finish first."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...runtime.gpu_arrays import lies_on_gpu
from ..protocol import Backend, BackendUnavailableError
from .request import GPU_DOWNLOAD_BYTES_PER_SECOND, GPU_SECONDS_PER_CALL, BackendDefectError, Provider, Request


class Chooser:
    """Asks each provider what the job would cost, and what loading its back end would.

    One small job never repays loading Numba or CuPy, but a thousand do. So a back end is loaded once it would have
    saved as much time as loading takes, which at worst costs twice as much as the best choice.

    Attributes
    ----------
    missed_seconds : dict
        For each back end that is not loaded yet, the time that it would have saved so far. It is the only thing
        that a choice depends on besides the job and the machine, and it has no effect once all are loaded.
    """

    def __init__(self, providers: list[Provider]) -> None:
        self.providers = providers
        self.missed_seconds: dict[str, float] = {}  # no lock: a lost update only delays a load
        self._warned_of: set[str] = set()

    def choose(self, request: Request) -> Backend:
        card = request.card
        able = self._able(request)
        seconds = {provider: provider.seconds(request) for provider in able}
        loading = {provider: provider.seconds_to_load(card) for provider in able}

        def total_seconds(provider: Provider) -> float:
            return seconds[provider] + max(0, loading[provider] - self.missed_seconds.get(provider.name, 0))

        while able:
            quickest = min(able, key=total_seconds)
            backend = self.unless_unavailable(partial(quickest.for_auto, request))
            if backend is None:
                able.remove(quickest)
            elif loading[quickest]:
                # Until now it could only guess at the hardware, and it may be slower than it hoped.
                seconds[quickest] = quickest.seconds(request)
                loading[quickest] = 0
                if min(able, key=total_seconds) is quickest:
                    return backend
            else:
                self._note_missed({each: seconds[quickest] - seconds[each] for each in able if loading[each]})
                return backend
        reasons = "; ".join(f"{each.name!r} {why}" for each in self.providers if (why := each.refusal(request)))
        raise ValueError(f"No back end that runs here can do this: {reasons}.")

    def quickest_once_loaded(self, request: Request) -> Backend:
        """The choice that many such jobs would end in, whatever it takes to load."""
        for provider in sorted(self._able(request), key=lambda provider: provider.seconds(request)):
            if backend := self.unless_unavailable(partial(provider.load, request.card)):
                return backend
        return self.choose(request)  # It raises, with each back end's reason.

    def _able(self, request: Request) -> list[Provider]:
        card = request.card
        return [
            each for each in self.providers if (card is None or each.reads_gpu_arrays) and not each.refusal(request)
        ]

    def prefers_host(self, request: Request) -> bool:
        """For arrays on a GPU: whether the job cannot be done there, or is quicker on the host with the copies."""
        able = [provider for provider in self.providers if not provider.refusal(request)]
        sound = [it for it in able if it.reads_gpu_arrays and self.unless_unavailable(partial(it.for_auto, request))]
        on_card = min((each.seconds(request) for each in sound), default=math.inf)
        if request.operation == "keep":
            return on_card == math.inf  # Each search decides for itself.
        if on_card < 2 * GPU_SECONDS_PER_CALL:
            return False  # The copies alone would take about as long.
        arrays = [array for array in (request.rows, request.queries) if lies_on_gpu(array)]
        copied = request.result_bytes + sum(array.nbytes for array in arrays)
        copying = GPU_SECONDS_PER_CALL + copied / GPU_DOWNLOAD_BYTES_PER_SECOND
        if lies_on_gpu(request.rows):
            request = replace(request, prepared_on=frozenset())  # The copy is not kept.
        return any(
            copying + each.seconds_to_load(None) + each.seconds(request) < on_card
            and self.unless_unavailable(each.load)
            for each in able
            if not each.reads_gpu_arrays
        )

    def unless_unavailable(self, load: Callable[[], Backend]) -> Backend | None:
        """What `load` returns, or None. A back end that is installed but broken gets one warning."""
        try:
            return load()
        except BackendDefectError as error:
            if str(error) not in self._warned_of:
                self._warned_of.add(str(error))
                warnings.warn(f"Using another back end. {error}", RuntimeWarning, stacklevel=2)
        except BackendUnavailableError:
            pass
        return None

    def _note_missed(self, savings: dict[Provider, float]) -> None:
        for provider, saving in savings.items():
            if 0 < saving < math.inf:
                self.missed_seconds[provider.name] = self.missed_seconds.get(provider.name, 0) + saving
