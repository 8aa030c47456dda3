"""Brings one piece of a result to the host while the card computes the next."""

import threading

import numpy as np

from ...runtime.gpu_arrays import GpuArray
from .copies import Copier
from .device import Device


class Downloads:
    """At most one is under way. Leaving the `with` block waits for it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._thread: threading.Thread | None = None
        self._errors: list[BaseException] = []

    def __enter__(self) -> "Downloads":
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()

    def start(self, *pairs: tuple[np.ndarray, GpuArray]) -> None:
        """Each pair is a target and its source, which no later kernel may write to."""
        self.finish()
        if not all(Copier.suits(source, least_share=1 / 4) for _, source in pairs):
            for pair in pairs:
                self._device.get_into(*pair)
            return

        def download() -> None:
            try:
                for pair in pairs:
                    self._device.copier.download(*pair)
            except BaseException as error:
                self._errors.append(error)

        self._device.wait()
        thread = threading.Thread(target=download, name="accel_knn")
        thread.start()
        self._thread = thread

    def finish(self) -> None:
        if self._thread:
            self._thread.join()
            self._thread = None
        if self._errors:
            raise self._errors.pop()
