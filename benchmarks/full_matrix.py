"""SIMUS's echoes of many waves and phantoms at once, from the field of one element.

SIMUS is linear: at each frequency, element i hears element j as Σ a · G(i) · G(j) over the scatterers, where
G is an element's field. All elements are alike, so one call of `pfield` gives G. For scatterers on a lattice
that divides the pitch, the sum is a convolution in x, which all the phantoms share.
"""

import dataclasses

import numpy as np
import pymust
import scipy.fft
from jaxtyping import Complex, Float, Inexact

import usjax
from benchmarks import simus
from benchmarks.harness import report

STEP = 0.4
"""The lattice's greatest step, in wavelengths. With random phases it is white over all that a probe sees."""
WEAKEST_DB = -35
"""Of the pulse's spectrum. The echoes' is weaker still, since they pass the probe twice."""
Spectra = Complex[np.ndarray, "*phantom frequency transmit element"]


@dataclasses.dataclass(frozen=True)
class Simulator:
    """Waves into a medium `depth` deep, and `margin` beyond the array. Lengths are in wavelengths."""

    acquisition: usjax.Acquisition
    depth: float
    margin: float = 6.0

    @property
    def pitch(self) -> float:
        return float(self.acquisition.probe.pitch / self.acquisition.wavelength)

    @property
    def cycles(self) -> int:
        """The record's length. Later echoes would wrap around."""
        width = self.pitch * self.acquisition.probe.elements
        return int(self.depth + np.hypot(self.depth, width) + 0.3 * width)

    @property
    def columns_per_element(self) -> int:
        return int(np.ceil(self.pitch / STEP))

    def lattice(self) -> tuple[Float[np.ndarray, " x"], Float[np.ndarray, " z"]]:
        step = self.pitch / self.columns_per_element
        count = (self.acquisition.probe.elements - 1) * self.columns_per_element + 1
        count += 2 * int(self.margin / step)
        return step * (np.arange(count) - (count - 1) / 2), np.arange(1, self.depth, STEP)

    def of_lattices(self, amplitudes: Inexact[np.ndarray, "phantom z x"]) -> Spectra:
        """The echoes of scatterers on the `lattice`, before the pulse and the probe's response."""
        (x, z), elements, stride = self.lattice(), self.acquisition.probe.elements, self.columns_per_element
        under = (len(x) - 1 - (elements - 1) * stride) // 2 + stride * np.arange(elements)
        length = scipy.fft.next_fast_len(2 * under[-1].item() + 1)
        offsets = np.abs(np.round(np.fft.fftfreq(length) * length).astype(int))
        bins, fields = self._field(*np.meshgrid((x[1] - x[0]) * np.arange(length // 2 + 1), z, indexing="ij"))
        media = scipy.fft.fft(amplitudes.astype(np.complex64), length).transpose(2, 0, 1).copy()
        delays, first, second = self._delays(), *np.triu_indices(elements)
        spectra = np.zeros((len(amplitudes), 2 * self.cycles + 1, *delays.shape), np.complex64)
        sums = np.empty((elements, length, len(amplitudes), 1), np.complex64)
        matrices = np.empty((len(amplitudes), elements, elements), np.complex64)
        for index, field in zip(bins, fields, strict=True):
            twice = np.tile(field[offsets], (2, 1))
            for gap in range(elements):  # Between the element that sends and the one that listens.
                both = twice[:length] * twice[gap * stride :][:length]
                np.matmul(media, scipy.fft.fft(both, axis=0, overwrite_x=True)[..., None], out=sums[gap])
            heard = scipy.fft.ifft(sums[..., 0], axis=1)[second - first, under[first]].T
            matrices[:, first, second] = matrices[:, second, first] = heard
            spectra[:, index] = self._steering(index, delays) @ matrices
        return spectra

    def of_points(
        self, points: Float[np.ndarray, "point 2"], amplitudes: Float[np.ndarray, " point"]
    ) -> Spectra:
        """The same for a few hundred scatterers anywhere."""
        elements = np.asarray(self.acquisition.probe.positions[:, 0] / self.acquisition.wavelength)
        bins, fields = self._field(*np.broadcast_arrays(points[:, 0] - elements[:, None], points[:, 1]))
        delays = self._delays()
        spectra = np.zeros((2 * self.cycles + 1, *delays.shape), np.complex64)
        for index, field in zip(bins, fields, strict=True):
            spectra[index] = (self._steering(index, delays) @ field * amplitudes.astype("f")) @ field.T
        return spectra

    def channels(
        self, spectra: Spectra, bandwidth: float | None = None
    ) -> Float[np.ndarray, "*phantom transmit element sample"]:
        """RF at 4 samples a cycle, timed as in `simus.as_timed`. `bandwidth` may be below the probe's."""
        param = simus.parameters(self.acquisition)
        param.bandwidth = 100 * bandwidth if bandwidth else param.bandwidth
        omega = 2 * np.pi * param.fc * np.arange(2 * self.cycles + 1) / self.cycles
        response = param.getPulseSpectrumFunction()(omega) * param.getProbeFunction()(omega) ** 2
        return scipy.fft.irfft((np.moveaxis(spectra, -3, -1) * response.astype(np.complex64)).conj())

    def _delays(self) -> Float[np.ndarray, "transmit element"]:
        paths = self.acquisition.transmits.arrival(self.acquisition.probe.positions)
        return np.asarray((paths - paths.min(axis=1, keepdims=True)) / self.acquisition.wavelength)

    def _steering(self, index: int, delays: np.ndarray) -> Complex[np.ndarray, "transmit element"]:
        return np.exp(2j * np.pi * index / self.cycles * delays).astype(np.complex64)

    def _field(self, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, Complex[np.ndarray, "bin *point"]]:
        """The frequency bins in the band, and in each the field of an element at the origin."""
        param, options = simus.parameters(self.acquisition), pymust.utils.Options()
        param.Nelements = 1
        # Only for a movie does `pfield` both take the frequency step and give the whole spectrum.
        options.update(CallFun="mkmovie", x=[], z=[], dBThresh=WEAKEST_DB)
        options.FrequencyStep = param.fc / (self.cycles - 0.5)
        x_m, z_m = (each.reshape(-1, 1) * float(self.acquisition.wavelength) for each in (x, z))
        _, fields, in_band = pymust.pfield(x_m, None, z_m, np.zeros((1, 1)), param, options)
        bins = np.flatnonzero(in_band)
        omega = 2 * np.pi * param.fc * bins / self.cycles
        fields /= (param.getPulseSpectrumFunction()(omega) * param.getProbeFunction()(omega))[:, None]
        return bins, fields.reshape(-1, *x.shape)


def difference_from_simus(pitch: float) -> float:
    """In dB, after one gain, for three waves into a few scatterers on the lattice and a few off it."""
    probe = usjax.Probe.linear(elements=24, pitch=pitch * 1540 / 5e6, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves(np.deg2rad([-16, 0, 7])), 20e6)
    simulator, rng = Simulator(acquisition, 40), np.random.default_rng(0)
    x, z = np.meshgrid(*simulator.lattice())
    amplitudes = rng.standard_normal(x.shape) * (rng.random(x.shape) < 0.02) * (z > 4)
    loose, chosen = rng.uniform([-10, 5], [10, 35], (20, 2)), amplitudes != 0
    ours = simulator.channels(
        simulator.of_lattices(amplitudes[None])[0] + simulator.of_points(loose, np.ones(20))
    )
    points = np.concatenate([np.stack([x[chosen], z[chosen]], axis=1), loose]) * acquisition.wavelength
    theirs = simus.echoes(points, np.append(amplitudes[chosen], np.ones(20)), acquisition, ours.shape[-1])
    ours, theirs = (each / np.linalg.norm(each.astype(float)) for each in (ours, theirs))
    return float(20 * np.log10(np.linalg.norm(ours - theirs)))


if __name__ == "__main__":
    report(
        "The full matrix against plain SIMUS",
        ["Pitch (λ)", "Difference (dB)"],
        [[pitch, difference_from_simus(pitch)] for pitch in (0.78, 1.17)],
    )
