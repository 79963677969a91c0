"""Which column of `RcvData` holds each element, through the adapter and any multiplexer."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int, Num

from usjax.io.containers.tree import Tree

ChannelMap: TypeAlias = str | Sequence[int] | np.ndarray
"""`Connector`, `ConnectorES` or `none`; or each element's column from 1, as numbers or as text."""

ADVICE = "give `channel_map` as each element's column of RcvData, from 1"


@dataclasses.dataclass(frozen=True)
class Wiring:
    """A map from elements to columns.

    Attributes:
        name: Where it comes from, for the user.
        table: For each aperture of the multiplexer, each element's column from 1, or 0 if it is switched off.
            A probe with no multiplexer has one aperture.
        is_whole: Whether it follows the signal all the way to the scanner's channel.
    """

    name: str
    table: Int[np.ndarray, "element aperture"]
    is_whole: bool = False

    def columns(self, aperture: int) -> Int[np.ndarray, " element"]:
        """From 0, so -1 for an element that is switched off. `aperture` is from 1, or 0 if none is named."""
        count = self.table.shape[1]
        if count > 1 and not 1 <= aperture <= count:
            named = f"aperture {aperture}" if aperture else "no aperture"
            raise ValueError(f"a TX or Receive names {named}, where the multiplexer has 1 to {count}")
        return self.table[:, aperture - 1 if count > 1 else 0] - 1

    def by_element(self, name: str, values: np.ndarray, aperture: int) -> Float[np.ndarray, " element"]:
        """An `Apod` or `Delay` for all the elements. Older releases list only the connected ones."""
        if values.size == len(self.table):
            return values.ravel()
        connected = self.columns(aperture) >= 0
        if values.size != connected.sum():
            raise ValueError(f"{name} has {values.size} values, for a probe of {len(self.table)} elements")
        spread = np.zeros(len(self.table))
        spread[connected] = values.ravel()
        return spread

    def renumbered(self, name: str, columns: Int[np.ndarray, " element"]) -> "Wiring":
        """The same apertures, with each element on a column of its own."""
        return Wiring(name, np.where(self.table > 0, columns[:, None], 0))


def stated_wirings(tree: Tree) -> list[Wiring]:
    """The maps that the file holds, the most complete first. The `ES` ones stop at the probe's plug."""
    elements = tree.stored("Trans/ElementPos").shape[0]
    is_multiplexed = isinstance(tree.get("Trans/HVMux"), Tree)
    key = "Trans/HVMux/Aperture" if is_multiplexed else "Trans/Connector"

    def table(key: str) -> Int[np.ndarray, "element aperture"] | None:
        if (values := tree.optional(key)) is None:
            return None
        values = values.reshape(-1, 1) if values.size == elements else values
        if values.ndim != 2 or len(values) != elements or not ((values >= 0) & (values < 2**16)).all():
            raise ValueError(f"{key.replace('/', '.')} must give a channel for each of {elements} elements")
        return values.astype(int)

    name, found = key.replace("/", "."), []
    if (whole := table(key)) is not None:
        found.append(Wiring(name, whole, is_whole=True))
    if (at_plug := table(f"{key}ES")) is not None:
        if (adapter := tree.optional("UTA/TransConnector")) is not None and at_plug.max() <= adapter.size:
            through = np.concatenate([[0], adapter.ravel().astype(int)])[at_plug]
            found.append(Wiring(f"{name}ES through UTA.TransConnector", through, is_whole=True))
        found.append(Wiring(f"{name}ES", at_plug))
    if is_multiplexed and not found:
        raise ValueError(f"has a multiplexed aperture, but no {name} to say which elements each one connects")
    return found or [Wiring("columns in the elements' order", np.arange(1, elements + 1)[:, None])]


def chosen_wiring(stated: list[Wiring], choice: ChannelMap) -> Wiring:
    """The map that the user names, or lists."""
    elements = len(stated[0].table)
    if isinstance(choice, str):
        if choice.lower() == "none":
            return stated[0].renumbered("the channel map", np.arange(1, elements + 1))
        for wiring in stated:
            if wiring.name.rpartition(".")[2].lower() == choice.rpartition(".")[2].lower():
                return wiring
        if not re.fullmatch(r"[\d\s,;\[\]]+", choice):
            names = [each.name.rpartition(".")[2] for each in stated if " " not in each.name]
            raise ValueError(
                f"has no channel map {choice!r}: give {', '.join([*names, 'none'])}, or each element's column"
            )
    columns = np.array(re.findall(r"\d+", choice) if isinstance(choice, str) else choice, float).ravel()
    if columns.size != elements or not ((columns >= 1) & (columns < 2**16) & (columns % 1 == 0)).all():
        raise ValueError(f"has {elements} elements, so its channel map must be as many columns, from 1")
    return stated[0].renumbered("the channel map", columns.astype(int))


def possible_wirings(stated: list[Wiring], columns: int) -> list[Wiring]:
    """The maps that may hold for data of so many columns, the likeliest first.

    Scripts often reorder the columns before saving, or drop the unused ones. Either leaves one an element.
    """
    best, elements = stated[0], len(stated[0].table)
    options = [best]
    if columns == elements:
        options.append(best.renumbered("columns in the elements' order", np.arange(1, elements + 1)))
    used = np.union1d(best.table, [0])
    options.append(Wiring(f"{best.name}, less the unused columns", np.searchsorted(used, best.table)))
    wrapped = np.where(best.table > 0, (best.table - 1) % columns + 1, 0)
    options += [*stated[1:], Wiring(f"{best.name}, wrapped onto {columns} columns", wrapped)]
    distinct = {each.table.tobytes(): None for each in options if each.table.max() <= columns}
    return [next(each for each in options if each.table.tobytes() == table) for table in distinct]


def share_by_chance(elements: int) -> float:
    """About the most `share_in_order` of so many elements in a random order. A right map gives more."""
    return min(8 / elements + 0.15, 0.4)


def share_in_order(
    traces: Num[np.ndarray, "element sample"], listened: Bool[np.ndarray, " element"]
) -> float | None:
    """The share of live elements with a neighbour among the eight whose echoes are most alike, if that shows.

    Correlation is summed over short stretches, each with its own phase, since echoes arrive at a slant.
    """
    traces, places = (
        traces[listened, traces.shape[1] // 16 :][:, :2048].astype(complex),
        np.flatnonzero(listened),
    )
    length = 32
    if not 16 <= len(places) <= 512 or traces.shape[1] < 2 * length:
        return None
    spectra = scipy.fft.fft(traces - traces.mean(axis=1, keepdims=True))
    if not traces.imag.any():
        spectra[:, spectra.shape[1] // 2 :] = 0
    analytic = scipy.fft.ifft(spectra)[:, : traces.shape[1] // length * length]
    correlation, energy = np.zeros((len(places), len(places))), np.zeros(len(places))
    floor = 0.01 * np.mean(np.abs(analytic) ** 2) + 1e-300
    for stretch in np.split(analytic, analytic.shape[1] // length, axis=1):
        # Loud stretches count alike, or a pulse that every channel hears could outweigh the rest.
        products = np.abs(np.einsum("is,js->ij", stretch, stretch.conj())) / (
            np.mean(np.abs(stretch) ** 2) + floor
        )
        correlation, energy = correlation + products, energy + products.diagonal()
    correlation /= np.sqrt(np.outer(energy, energy)) + 1e-300
    np.fill_diagonal(correlation, 0)
    # A dead element is like no other, and would count against a right map.
    best = correlation.max(axis=1)
    is_live = best >= 0.6 * np.percentile(best, 75)
    correlation, places = correlation[np.ix_(is_live, is_live)], places[is_live]
    if len(places) <= 8:
        return None
    ranked = np.sort(correlation, axis=1)
    low, typical, close, best = ranked[:, [len(places) // 8, len(places) // 2, -8, -1]].T
    # Noise alone is a little alike by chance, and a flat reflector makes every channel alike.
    scatter = np.median(np.abs(correlation - typical[:, None]), axis=1)
    tells = (best - low > 0.1) & ((best > 0.8) | (best - typical > 6 * scatter))
    pairs = np.flatnonzero(tells[:-1] & (np.diff(places) == 1))
    return (
        float(np.mean(correlation[pairs, pairs + 1] >= close[pairs]))
        if len(pairs) >= len(places) / 4
        else None
    )
