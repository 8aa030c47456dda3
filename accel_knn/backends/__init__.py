"""The back ends, and the choice among them. Nothing above this package names a back end.

protocol.py       what a loaded back end does
choice/           what each back end would cost for a job, and which one "auto" takes
reference/        NumPy's plain arithmetic, whose bits the others must give
cpu/, cuda/       the Numba and CuPy back ends
stand_in/         lets NumPy do an "auto" search while Numba compiles
images.py         weighted metrics, on any back end
quantisation.py, shortlists.py, pair_sorters.py    what several back ends share
"""

import os
from typing import TYPE_CHECKING, Any

from ..metrics import Bound
from ..runtime.loading import load
from .choice.chooser import Chooser
from .choice.providers import GpuProvider, NumbaProvider, ReferenceProvider
from .choice.request import Provider, Request
from .images import ImageBackend
from .pair_sorters import NumpyPairSorter, PairSorter, StandInPairSorter
from .protocol import Backend, BackendUnavailableError

if TYPE_CHECKING:
    from .cuda.arrays import CardArrays

_numba = NumbaProvider()
_gpu: Any = GpuProvider()
PROVIDERS: dict[str, Provider] = {each.name: each for each in (ReferenceProvider(), _numba, _gpu)}
auto = Chooser(list(PROVIDERS.values()))


def available_backends() -> list[str]:
    """The names of the back ends that can run on this machine.

    Each is loaded to find out, which can take a second or two.

    Returns
    -------
    list of str
        Those of "numpy", "numba" and "cupy" that `backend=` accepts here.

    Examples
    --------
    >>> import accel_knn as ak
    >>> "numpy" in ak.available_backends()
    True
    """
    return [name for name, provider in PROVIDERS.items() if _loads(provider)]


def load_backend(name: str, card: int | None = None) -> Backend:
    """The back end called `name`, on that GPU if it uses one."""
    return PROVIDERS[name].load(card)


def choose_backend(name: str, request: Request) -> Backend:
    """The back end called `name`, which raises if it cannot do the job. For "auto", the quickest that can."""
    name = resolve(name)
    if name == "auto":
        return _for_metric(auto.choose(request), request)
    if reason := PROVIDERS[name].refusal(request):
        able = [other for other, provider in PROVIDERS.items() if not provider.refusal(request)]
        raise ValueError(f"The back end {name!r} {reason}. Choose from {', '.join(['auto', *able])}.")
    return _for_metric(load_backend(name, request.card), request)


def quickest_once_loaded(name: str, request: Request) -> Backend:
    """`choose_backend`, but "auto" does not count the time that loading a back end takes."""
    if resolve(name) == "auto":
        return _for_metric(auto.quickest_once_loaded(request), request)
    return choose_backend(name, request)


def pair_sorter_for(name: str) -> PairSorter:
    """What sorts the pairs that a radius search has found. Numba is never loaded for that alone."""
    name = resolve(name)
    if name == "numpy" or not _numba.is_loaded:
        return NumpyPairSorter()
    compiled = _numba.load().pair_sorter
    return compiled if name == "numba" else StandInPairSorter(compiled)


def resolve(name: str) -> str:
    """`name` once it is checked. The environment may say what "auto" means."""
    source = "backend"
    if name == "auto":
        source = "ACCEL_KNN_BACKEND"
        name = os.environ.get(source) or "auto"
    if not isinstance(name, str) or (name != "auto" and name not in PROVIDERS):
        raise ValueError(f"Unknown {source} {name!r}. Choose from auto, {', '.join(PROVIDERS)}.")
    return name


def works_on_card(name: str, card: int) -> bool:
    """Whether the back end called `name` takes input on that GPU where it lies."""
    load(f"{__name__}.cuda.device").current_card()  # raises in a forked child, which cannot even copy the input
    name = resolve(name)
    if name != "auto":
        return PROVIDERS[name].reads_gpu_arrays
    return auto.unless_unavailable(lambda: _gpu.load(card)) is not None


def leaves_card(name: str, request: Request) -> bool:
    """Whether "auto" wants arrays that lie on a GPU copied to the host for this job."""
    return request.card is not None and resolve(name) == "auto" and auto.prefers_host(request)


def card_arrays(card: int | None) -> "CardArrays":
    """What allocates, copies and checks arrays on that GPU."""
    return _gpu.load(card).arrays


def _for_metric(backend: Backend, request: Request) -> Backend:
    """Only the reference can run the formula of a weighted metric. The others find its candidates."""
    is_weighted = request.metric is not None and Bound.LINEAR_IMAGE in request.metric.bounds
    return ImageBackend(backend, backend.name) if is_weighted and backend.name != ReferenceProvider.name else backend


def _loads(provider: Provider) -> bool:
    try:
        provider.load()
    except BackendUnavailableError:
        return False
    return True
