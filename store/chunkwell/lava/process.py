"""The `SpikeInput` Process and its models."""

import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from chunkwell.dataset import Dataset
from chunkwell.lava.feeder import Feeder, Notice
from chunkwell.spikes.source import Function, SpikeSource
from chunkwell.stream.order import FullShuffle, InOrder
from chunkwell.util.arguments import whole_number
from chunkwell.util.failures import Failure
from chunkwell_encoders.base import Array

_VALID, _NOT_VALID = np.ones(1, np.int32), np.zeros(1, np.int32)


class _Plan:
    """What is sent at each step. The Process and its model share it."""

    def __init__(self, source: SpikeSource, shuffle: bool, epochs: int, rest_steps: int) -> None:
        self.source, self.notice = source, Notice()
        self._order = (FullShuffle if shuffle else InOrder)(source.length)
        self._epochs = whole_number("epochs", epochs, 1)
        self.steps = int(source.shape[0])
        self.period = self.steps + whole_number("rest_steps", rest_steps)
        self.samples = source.length * self._epochs

    def schedule(self) -> Iterator[tuple[int, int]]:
        """Yields the epoch and the row of each sample, in the order in which they are sent."""
        for epoch in range(self._epochs):
            rows_at = self._order.epoch(self.source.seed, epoch, [])
            for row in rows_at(np.arange(self.source.length)).tolist():
                yield epoch, row


class SpikeInput(AbstractProcess):  # type: ignore[misc]
    """A Lava Process that sends each row's spikes, one time step at a time. Needs `[lava]`.

    It has a floating-point and a fixed-point model. Samples are made ahead, in a process of their
    own. If one fails or times out, the graph stops and `run()` raises with the row's number.

    Args:
        dataset: the dataset or view to read.
        column: the column that becomes spikes.
        label: a column of numeric labels of one shape. By default every label is 0.
        transform: a function of the column's value. If it has a parameter `rng`, it gets a NumPy
            generator for its row. By default none.
        encoder: a function, such as `Frames`, from the transform's result to an array with time
            first. Every row must give the same shape. By default the value is such an array
            already.
        shuffle: send the rows in a new random order in each epoch. Off by default.
        seed: decides the order, and seeds each row's `rng`. By default 0.
        epochs: the number of passes over the dataset. By default 1.
        rest_steps: the number of silent steps after each sample, in which neurons can settle. By
            default 0.
        timeout: the most seconds that one sample may take, or None for no limit. By default 60.
        name: the Process's name in Lava. By default Lava chooses one.

    Attributes:
        s_out: the port that sends one time step of the sample, or zeros during a rest and after the
            last sample.
        ground_truth: the port that sends the label, or -1 when no sample is being sent.
        valid: the port that sends 1 during a sample, and otherwise 0.

    Raises:
        UsageError: the dataset is empty, or its labels or its first sample do not suit Lava.
    """

    s_out: OutPort
    ground_truth: OutPort
    valid: OutPort
    _runtime: Any = None  # Lava's __del__ reads it, even if __init__ raised.

    def __init__(
        self,
        dataset: Dataset,
        column: str,
        label: str | None = None,
        transform: Function | None = None,
        encoder: Function | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int = 1,
        rest_steps: int = 0,
        timeout: float | None = 60.0,
        name: str | None = None,
    ) -> None:
        # Lava needs fork, but its import sets that only if no start method was chosen yet.
        multiprocessing.set_start_method("fork", force=True)
        source = SpikeSource(dataset, column, label, transform, encoder, seed, timeout)
        plan = _Plan(source, shuffle, epochs, rest_steps)
        super().__init__(plan=plan, name=name)
        self._plan = plan
        self.s_out = OutPort(shape=source.shape[1:] or (1,))
        self.ground_truth = OutPort(shape=source.labels.shape[1:] or (1,))
        self.valid = OutPort(shape=(1,))

    @property
    def num_steps(self) -> int:
        """The number of steps that sends every sample and its rest. Any later steps are silent."""
        return self._plan.samples * self._plan.period

    def step_rows(self) -> Array:
        """Tells which row is sent when, to match a network's output to the rows.

        Returns:
            For each of the `num_steps` steps, the row's number, or -1 during a rest.
        """
        plan = self._plan
        rows = np.full((plan.samples, plan.period), -1)
        rows[:, : plan.steps] = [[row] for _, row in plan.schedule()]
        return rows.reshape(-1)

    @property
    def runtime(self) -> Any:
        """Lava's runtime for the graph, once it has been compiled. Lava sets it."""
        return self._runtime

    @runtime.setter
    def runtime(self, runtime: Any) -> None:
        # A model cannot raise: the ones that wait for its spikes would hang. It asks for a stop,
        # and the error is raised here, whichever Process of the graph the user called.
        self._runtime = runtime
        for method in ("start", "wait", "pause") if runtime is not None else ():
            setattr(runtime, method, _reporting(getattr(runtime, method), self._plan.notice))


def _reporting(method: Callable[..., Any], notice: Notice) -> Callable[..., None]:
    def call(*arguments: Any, **options: Any) -> None:
        try:
            method(*arguments, **options)
        finally:
            notice.raise_if_posted()

    return call


class _Model(PyLoihiProcessModel):  # type: ignore[misc]
    ground_truth: Any = LavaPyType(PyOutPort.VEC_DENSE, float)
    valid: Any = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    s_out: Any = None
    _dtype: type

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self._plan: _Plan = proc_params["plan"]
        source = self._plan.source
        self._feeder = Feeder(source, self._plan.schedule, self._dtype)
        self._silence = np.zeros(source.shape[1:] or (1,))
        self._no_label = np.full(source.labels.shape[1:] or (1,), -1)
        self._spikes, self._label = self._silence[:0], self._no_label
        self._failed = False

    def run_spk(self) -> None:
        # The position comes from the time step alone, as Lava's hooks can run twice a step.
        number, step = divmod(self.time_step - 1, self._plan.period)
        if step == 0:
            self._load(number)
        sending = step < len(self._spikes)
        self.s_out.send(self._spikes[step] if sending else self._silence)
        self.ground_truth.send(self._label if sending else self._no_label)
        self.valid.send(_VALID if sending else _NOT_VALID)

    def _load(self, number: int) -> None:
        self._spikes = self._spikes[:0]
        if number >= self._plan.samples or self._failed:
            return
        taken = self._feeder.take()
        if isinstance(taken, Failure):
            self._plan.notice.post(taken)
            self._failed = self._req_stop = True
            return
        row, spikes = taken
        self._spikes = spikes.reshape(-1, *self._silence.shape)
        self._label = self._plan.source.labels[row].reshape(self._no_label.shape)

    def join(self) -> None:
        self._feeder.stop()
        super().join()


@implements(proc=SpikeInput, protocol=LoihiProtocol)
@requires(CPU)
@tag("floating_pt")
class _FloatingPointModel(_Model):
    s_out: Any = LavaPyType(PyOutPort.VEC_DENSE, float)
    _dtype = np.float64


@implements(proc=SpikeInput, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class _FixedPointModel(_Model):
    s_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    _dtype = np.int32
