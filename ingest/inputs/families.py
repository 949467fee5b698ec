"""The built-in families, with the seeds and conventions that reproduce the published states."""

import functools
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from attnlake.ingest.inputs.fields import Field
from attnlake.ingest.inputs.sample import Sample, States, Values, quantize
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

LENGTH = 1000
EXTRA_LENGTH = 500

_PERIODS = {2: 3.2, 4: 3.5, 8: 3.55, 16: 3.566, 32: 3.5692, 64: 3.5698}
MAIN = ("constant", *(f"period-{p}" for p in _PERIODS), "logistic-3.9", "logistic-4.0", "lorenz")
EXTRA = ("gaussian-switch-1", "gaussian-switch-2", "random-walk", "drift-walk", "sine")
_CHAOTIC_RANK = 7
_TRANSIENT = 100_000
_BLOCK = 256
"""A multiple of every period."""

_SHUFFLED, _THREE_CHANNEL = "shuffled-", "three-channel-"
_RANKS = {name: min(index, _CHAOTIC_RANK) for index, name in enumerate(MAIN)}
SUITES = {
    "main": [Family(name=name, kind=kinds.MAIN, complexity_rank=rank) for name, rank in _RANKS.items()],
    "extra": [Family(name=name, kind=kinds.EXTRA) for name in EXTRA],
    "shuffled": [
        Family(name=_SHUFFLED + n, kind=kinds.SHUFFLED, complexity_rank=r) for n, r in _RANKS.items()
    ],
    "three-channel": [
        Family(name=_THREE_CHANNEL + name, kind=kinds.THREE_CHANNEL, complexity_rank=rank, channels=3)
        for name, rank in _RANKS.items()
    ],
    "none": [],
}
_FAMILIES = {family.name: family for suite in SUITES.values() for family in suite}


def built_in(name: str) -> Family | None:
    """Return the built-in family of that name. `logistic-R` is one for any R in (0, 4]."""
    match = re.fullmatch(r"logistic-(\d(?:\.\d+)?)", name)
    if match and 0 < float(match[1]) <= 4:
        name = f"logistic-{float(match[1])}"
        return _FAMILIES.get(name, Family(name=name, kind=kinds.LOGISTIC))
    return _FAMILIES.get(name)


def is_reserved(name: str) -> bool:
    """Return whether the name is that of a built-in family or suite, so that no other family may have it."""
    return built_in(name) is not None or name in SUITES


def choose(names: Iterable[str], stored: dict[str, Family]) -> list[Family]:
    """Return the named families and suites of families, which are built in or already in the lake."""
    families: list[Family] = []
    for name in names:
        if family := built_in(name) or stored.get(name):
            families.append(family)
        elif name in SUITES:
            families += SUITES[name]
        elif name.startswith("logistic-"):
            raise AttnlakeError(
                f"There is no family {name!r}. The logistic map takes 0 < r ≤ 4, as logistic-3.7."
            )
        else:
            raise AttnlakeError(
                f"There is no family {name!r}. {suggest(name, [*SUITES, *MAIN, *EXTRA, *stored])}"
            )
    return list(dict.fromkeys(families))


def generate(family: Family, realization: int) -> Sample:
    """Generate one realization, which depends on nothing else that was asked for."""
    name, channels = family.name.removeprefix(_SHUFFLED).removeprefix(_THREE_CHANNEL), family.channels
    starts = _starts(realization, channels)
    if name == "constant":
        state = quantize(starts, np.zeros(channels), np.ones(channels))
        return Sample(family, realization, np.tile(state, (LENGTH, 1)))
    if name == "sine":
        values = np.sin(np.linspace(0, 6 * np.pi, EXTRA_LENGTH))[:, None]
    elif name in EXTRA:
        return Sample(family, realization, _stochastic(realization)[name])
    elif name == "lorenz":
        values = _lorenz(np.array([-8.0, 7.0, 27.0]) + np.pad(starts - 0.5, (0, 3 - channels)))[:, :channels]
    elif name.startswith("period-"):
        period = int(name.removeprefix("period-"))
        phases = _phases(realization, channels)[period]
        values = np.column_stack([_orbit(period, *pair) for pair in zip(starts, phases, strict=True)])
    elif family.kind is kinds.LOGISTIC:
        return _settled(family, realization, starts[0])
    else:
        values = np.column_stack([_logistic(_r_of(name), x, LENGTH) for x in starts])
    return Sample.quantized(family, realization, values)


def with_parameter(sample: Sample) -> Sample:
    """Give a sample of the logistic map its r as a field, so that the diagnostics can be set against it."""
    family = sample.family
    if not (family.kind.is_generated and family.name.startswith("logistic-")):
        return sample
    r = _r_of(family.name)
    return replace(sample, fields=(Field("r", str(r), r),))


def _r_of(name: str) -> float:
    return float(name.removeprefix("logistic-"))


def _settled(family: Family, realization: int, x0: float) -> Sample:
    """Return the logistic map's attractor, without the transient that leads to it.

    Up to r = 3 that is one point. It is written on the scale from 0 to 1, as `constant` is, since stretching
    would turn its last rounding errors into a signal.
    """
    r = _r_of(family.name)
    if r <= 3:
        point = np.full((LENGTH, 1), max(0, 1 - 1 / r))
        return Sample.quantized(family, realization, point, ends=(np.zeros(1), np.ones(1)))
    return Sample.quantized(family, realization, _logistic(r, x0, _TRANSIENT + LENGTH)[_TRANSIENT:, None])


def shuffle(sample: Sample, count: int) -> Sample:
    """Return the first `count` states of a shuffled family's sample, permuted."""
    assert isinstance(sample.data, np.ndarray)
    index = MAIN.index(sample.family.name.removeprefix(_SHUFFLED))
    rng = np.random.default_rng(np.random.SeedSequence([42, index, sample.realization, count]))
    return sample.with_data(sample.data[:count][rng.permutation(count)])


def _starts(realization: int, channels: int) -> Values:
    """Return a random start for each channel. One stream serves all realizations."""
    stream = np.random.PCG64(42).advance(realization * channels)
    return np.random.Generator(stream).uniform(0.3, 0.7, channels)


def _logistic(r: float, x0: float, count: int) -> Values:
    states = [x := float(x0)]
    while len(states) < count:
        states += [x := r * x * (1 - x) for _ in range(_BLOCK)]
        if x == states[-1 - _BLOCK]:  # To the last bit, so from here on it repeats.
            repeats = np.resize(states[-_BLOCK:], max(0, count - len(states)))
            return np.concatenate([states, repeats])[:count]
    return np.array(states[:count])


def _orbit(period: int, x0: float, phase: int) -> Values:
    """Return a window of a periodic orbit, from `phase` steps after it has settled for good."""
    x = _logistic(_PERIODS[period], x0, 20_000)
    unsettled = np.flatnonzero(np.abs(x[period:] - x[:-period]) >= 1e-10)
    start = phase + (unsettled[-1] + 1 if unsettled.size else 0)
    return x[start : start + LENGTH]


def _phases(realization: int, channels: int) -> dict[int, list[int]]:
    """Return the phases by period. One stream serves all realizations, periods and channels, in turn."""
    draws = _phase_draws(2 ** realization.bit_length(), channels)[realization]
    return dict(zip(_PERIODS, draws.tolist(), strict=True))


@functools.cache
def _phase_draws(realizations: int, channels: int) -> States:
    periods = np.array(list(_PERIODS))[:, None]
    return np.random.default_rng(43).integers(0, periods, (realizations, len(periods), channels))


def _lorenz(start: Values) -> Values:
    from scipy.integrate import solve_ivp

    def slope(_: float, point: Values) -> list[float]:
        x, y, z = point
        # Regrouping these changes the rounding, and with it the trajectory after some 300 states.
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    return np.asarray(solve_ivp(slope, (0, 100), start, t_eval=np.linspace(0, 100, LENGTH)).y.T)


def _stochastic(realization: int) -> dict[str, States]:
    """Generate all four random families, since they draw from one stream in turn."""
    rng = np.random.RandomState(42 + realization)

    def switch(*segments: tuple[int, int]) -> Values:
        return np.concatenate([rng.normal(mean, np.sqrt(10), count) for mean, count in segments])

    def walk(start: float, drift: float) -> Values:
        path = [start]
        for step in rng.normal(drift, 18, EXTRA_LENGTH - 1):
            x = path[-1] + step
            while not 150 <= x <= 850:
                x = 2 * (150 if x < 150 else 850) - x
            path.append(x)
        return np.array(path)

    draws = (
        switch((300, 250), (700, 250)),
        switch((300, 175), (700, 150), (300, 175)),
        walk(500, drift=0),
        walk(350, drift=2.5),
    )
    states = (np.clip(np.round(x), 150, 850).astype(np.int64)[:, None] for x in draws)
    return dict(zip(EXTRA, states, strict=False))
