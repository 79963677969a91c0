"""The shipped enhancer on a simulated frame that was formed with an F-number or a band-pass filter."""

import functools

import jax
import numpy as np
import scipy.ndimage

import usjax
from usjax.beamforming.processing import Processing
from usjax.simulation import random_phantom, simulate

CENTER = 5.2e6
CASES = {
    "None": Processing(),
    **{f"F/{number}": Processing(f_number=number) for number in (1, 1.75, 2.5, 4)},
    **{f"F/{number}, Hann": Processing(f_number=number, window="hann") for number in (1.75, 3)},
    **{
        f"{1 - half:g} to {1 + half:g}": Processing(band=((1 - half) * CENTER, (1 + half) * CENTER))
        for half in (0.4, 0.2, 0.1)
    },
}


def local_power(image: np.ndarray) -> np.ndarray:
    """In dB, over a square of eight wavelengths."""
    return 10 * np.log10(scipy.ndimage.uniform_filter(np.abs(image) ** 2, (48, 24)) + 1e-30)


def psnr(image: np.ndarray, target: np.ndarray, bright: np.ndarray) -> float:
    gain = np.median((local_power(image) - local_power(target))[bright])
    ours, theirs = (20 * np.log10(np.abs(each) + 1e-12) for each in (image, target))
    levels = np.clip(np.stack([ours - gain, theirs]) - np.quantile(theirs, 0.8), -50, 20)
    return 20 * np.log10(70 / np.sqrt(np.mean((levels[0] - levels[1]) ** 2)))


def main() -> None:
    waves = usjax.PlaneWaves(np.radians(np.linspace(-12, 12, 21)))
    acquisition = usjax.Acquisition(usjax.Probe.preset("L7-4"), waves, 20.832e6)
    wavelength, straight = float(acquisition.wavelength), acquisition.select(10)

    def grid(side: float, top: float, bottom: float) -> usjax.Grid:
        return usjax.Grid(np.arange(-side, side, wavelength / 3), np.arange(top, bottom, wavelength / 6))

    channels = simulate(random_phantom(jax.random.key(1), grid(19e-3, 3e-3, 32e-3)), acquisition, 1100)
    view = grid(10e-3, 8e-3, 28e-3)
    print("| Options | Input's PSNR (dB) | Enhanced | Median change (dB) | Worst 2% |\n|---|---|---|---|---|")
    for name, options in CASES.items():
        form = functools.partial(
            usjax.beamform, f_number=options.f_number, window=options.window, analytic=True
        )
        traces = options.filtered(channels, acquisition)
        target, before = (
            np.asarray(form(traces, acquisition, view)),
            np.asarray(form(traces[10:11], straight, view)),
        )
        after = np.asarray(usjax.enhance(before, straight, view))
        bright = local_power(target) > np.quantile(local_power(target), 0.6)
        changes = np.quantile((local_power(after) - local_power(before))[bright], [0.5, 0.02])
        figures = psnr(before, target, bright), psnr(after, target, bright), *changes
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    main()
