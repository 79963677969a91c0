import chex
import h5py
import numpy as np
import pytest
from scipy import ndimage, optimize, signal, special, stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from usjax import Grid, PolarGrid, metrics
from usjax.metrics import Disc, Rectangle, Ring

MM = 1e-3
GRID = Grid(x=np.linspace(-15, 15, 501) * MM, z=np.linspace(10, 40, 751) * MM)
SECTOR = PolarGrid(np.linspace(-0.7, 0.7, 401), np.linspace(15, 55, 601) * MM, apex=-10 * MM)
CENTER = (1 * MM, 25 * MM)
LESION, AROUND = Disc(CENTER, 8 * MM), Ring(CENTER, 9 * MM, 13 * MM)
FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


def bmodes():
    """A prediction and a target, two images each, that pass both ends of the range."""
    rng = np.random.default_rng(0)
    target = 60 * ndimage.gaussian_filter(rng.normal(size=(2, 90, 70)), (0, 0.8, 0.8))
    return 0.9 * target + rng.normal(3, 6, target.shape), target


class SimilarityTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_psnr_and_ssim_match_scikit_image(self):
        pairs = list(zip(*np.clip(bmodes(), -40, 40), strict=True))
        window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
        psnr = [peak_signal_noise_ratio(*pair, data_range=80) for pair in pairs]
        ssim = [structural_similarity(*pair, data_range=80, **window) for pair in pairs]
        np.testing.assert_allclose(self.variant(metrics.psnr)(*bmodes()), psnr, rtol=1e-5)
        np.testing.assert_allclose(self.variant(metrics.ssim)(*bmodes()), ssim, rtol=1e-5)


def test_histogram_and_its_divergence_match_scipy():
    q, p = (
        np.array([np.histogram(np.clip(image, -40, 40), 80, (-40, 40))[0] / image.size for image in images])
        for images in bmodes()
    )
    np.testing.assert_allclose(metrics.histogram(bmodes()[1]), p, atol=1e-7)
    np.testing.assert_allclose(metrics.histogram_kl(*bmodes()), stats.entropy(p, q, axis=1), rtol=1e-4)


def test_an_empty_bin_counts_as_half_a_pixel():
    assert metrics.histogram_kl(np.full((10, 10), -np.inf), np.zeros((10, 10))) == pytest.approx(np.log(200))


@pytest.mark.parametrize("metric", [metrics.psnr, metrics.ssim, metrics.histogram_kl])
def test_nan_spoils_its_own_image_and_bad_input_is_refused(metric):
    prediction, target = bmodes()
    prediction[0, 20, 20] = np.nan
    assert np.isnan(metric(prediction, target)).tolist() == [True, False]
    with pytest.raises(ValueError, match="share one shape"):
        metric(prediction[0], target)
    with pytest.raises(TypeError, match="bmode"):
        metric(1j * prediction, target)


@pytest.mark.parametrize(
    ("region", "square_mm"),
    [(LESION, 64 * np.pi), (AROUND, 88 * np.pi), (Rectangle(CENTER, 12 * MM, 5 * MM), 60)],
)
def test_regions_have_their_area_and_centre_on_any_grid(region, square_mm):
    sector_pixels = np.outer(SECTOR.radii * np.gradient(SECTOR.radii), np.gradient(SECTOR.angles))
    for grid, pixels in [(GRID, 0.06 * 0.04 * MM**2), (SECTOR, sector_pixels)]:
        area = region.mask(grid) * pixels
        assert area.sum() == pytest.approx(square_mm * MM**2, rel=0.015)
        np.testing.assert_allclose(np.tensordot(area, grid.points(), 2) / area.sum(), CENTER, atol=0.05 * MM)


@pytest.mark.parametrize("grid", [GRID, SECTOR])
def test_rayleigh_speckle_has_its_closed_forms(grid):
    gains = np.array([0.25, 0.5, 3.0])
    envelope = np.random.default_rng(0).rayleigh(np.where(LESION.mask(grid), gains[:, None, None], 1))
    regions, snr = (grid, LESION, AROUND), np.sqrt(np.pi / (4 - np.pi))
    np.testing.assert_allclose(metrics.speckle_snr(envelope, grid, LESION), snr, rtol=0.015)
    np.testing.assert_allclose(metrics.contrast(envelope, *regions), 20 * np.log10(gains), atol=0.1)
    np.testing.assert_allclose(
        metrics.cnr(envelope, *regions), snr * abs(1 - gains) / np.hypot(1, gains), rtol=0.02
    )
    power = np.minimum(gains, 1 / gains) ** 2
    separation = power ** (power / (1 - power)) - power ** (1 / (1 - power))
    np.testing.assert_allclose(metrics.gcnr(envelope, *regions), separation, atol=0.01)
    # In dB, speckle's standard deviation is 5.57 whatever its brightness.
    expected = 20 * np.log10(abs(20 * np.log10(gains)) / 5.57)
    np.testing.assert_allclose(metrics.picmus_contrast(envelope, grid, LESION, 0.5 * MM), expected, atol=0.2)


def test_gcnr_ignores_compression_and_spans_0_to_1():
    speckle, inside = np.random.default_rng(0).rayleigh(size=GRID.shape), LESION.mask(GRID)
    lesion = speckle * np.where(inside, 0.5, 1)
    same, apart, linear, compressed, flat = metrics.gcnr(
        np.stack([speckle, speckle * ~inside, lesion, lesion**0.1, 0 * speckle]), GRID, LESION, AROUND
    )
    assert same < 0.03 and apart > 0.99 and linear == compressed and flat == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_echo_has_its_widths_wherever_it_falls(seed):
    center = CENTER + np.random.default_rng(seed).uniform(-0.2, 0.2, 2) * MM
    lateral, axial = 0.7 * MM, 0.3 * MM
    for grid in (GRID, SECTOR):
        offsets = (grid.points() - center) / (lateral, axial) * FWHM_PER_SIGMA
        echo = np.exp(-0.5 * (offsets**2).sum(-1))
        np.testing.assert_allclose(metrics.point_fwhm(echo, grid, CENTER), (axial, lateral), rtol=0.01)
        np.testing.assert_allclose(metrics.picmus_fwhm(echo, grid, CENTER), (axial, lateral), rtol=0.06)


def test_an_echo_three_pixels_wide_has_its_width():
    grid = Grid(x=GRID.x[::2], z=GRID.z[::3])
    shifts = np.random.default_rng(0).uniform(-0.06, 0.06, (20, 1, 1, 2)) * MM
    echoes = np.exp(-0.5 * (((grid.points() - CENTER - shifts) / (0.36 * MM) * FWHM_PER_SIGMA) ** 2).sum(-1))
    np.testing.assert_allclose(metrics.point_fwhm(echoes, grid, CENTER), 0.36 * MM, rtol=0.015)


def test_an_echo_cut_by_the_region_has_no_width():
    echo = np.exp(-(((GRID.points() - CENTER) / (2 * MM, 0.2 * MM)) ** 2).sum(-1))
    widths = metrics.point_fwhm(np.stack([echo, 0 * echo]), GRID, Disc(CENTER, 1 * MM))
    assert np.isnan(widths).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize("region", [LESION, Rectangle(CENTER, 20 * MM, 25 * MM)])
def test_speckle_resolution_matches_the_rayleigh_autocovariance(region):
    rng = np.random.default_rng(0)
    field = rng.normal(size=(4, *GRID.shape)) + 1j * rng.normal(size=(4, *GRID.shape))
    envelope = abs(ndimage.gaussian_filter(field, (0, 2, 3)))
    # The field's correlation is ρ = exp(−d² / 4σ²), and the envelope's covariance ∝ ₂F₁(−½, −½; 1; ρ²) − 1.
    half = optimize.brentq(lambda power: special.hyp2f1(-0.5, -0.5, 1, power) - (1 + 4 / np.pi) / 2, 0, 1)
    expected = 2 * np.sqrt(-2 * np.log(half)) * np.array([2 * 0.04, 3 * 0.06]) * MM
    np.testing.assert_allclose(
        np.mean(metrics.speckle_resolution(envelope, GRID, region), 1), expected, rtol=0.02
    )


def read_picmus(folder, number):
    """Envelopes with 1 and 75 waves, their grid, and the phantom's fields."""
    with h5py.File(folder / f"images/DAS_{number}.hdf5") as file:
        image = file["US/US_DATASET0000"]
        envelopes = image["data/real"][[0, 3]].swapaxes(1, 2)
        grid = Grid(x=image["scan/x_axis"][()], z=image["scan/z_axis"][()])
    with h5py.File(folder / f"images/picmus_phantom_{number}.hdf5") as file:
        fields = {name.removeprefix("phantom_"): data[()] for name, data in file["US/US_DATASET0000"].items()}
    return envelopes, grid, fields


def test_the_published_picmus_contrast(sample_data):
    envelopes, grid, phantom = read_picmus(sample_data, 4)
    lesions = zip(*(phantom[f"occlusion{name}"] for name in ("CenterX", "CenterZ", "Diameter")), strict=True)
    scores = [
        metrics.picmus_contrast(envelopes, grid, Disc((x, z), diameter / 2), phantom["lateralResolution"][0])
        for x, z, diameter in lesions
    ]
    np.testing.assert_allclose(np.mean(scores, 0), [8.15, 12.05], atol=0.015)


def test_the_picmus_point_widths(sample_data):
    envelopes, grid, phantom = read_picmus(sample_data, 1)
    points = list(zip(phantom["xPts"], phantom["zPts"], strict=True))
    theirs, ours = (
        np.array([fwhm(envelopes, grid, point) for point in points])
        for fwhm in (metrics.picmus_fwhm, metrics.point_fwhm)
    )
    np.testing.assert_allclose(theirs.mean(0) / MM, [[0.38, 0.38], [0.81, 0.56]], atol=0.01)
    assert np.isnan(ours[0, 0]).all()  # the first point lies on the image's top edge
    # Down the middle, Fourier interpolation gives the true axial widths.
    for (x, z), widths in zip(points[1:7], ours[1:7, 0], strict=True):
        columns = envelopes[:, abs(grid.z - z) < 2 * MM, abs(grid.x - x).argmin()]
        fine = signal.resample(columns, 200 * columns.shape[1], axis=1)
        expected = np.sum(fine > fine.max(1, keepdims=True) / 2, 1) * (grid.z[1] - grid.z[0]) / 200
        np.testing.assert_allclose(widths, expected, rtol=0.02)


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda image: Disc((0, 25), 4), "millimetres"),
        (lambda image: Ring(CENTER, 2 * MM, MM), "below its outer"),
        (lambda image: metrics.speckle_snr(image, GRID, Disc((0, 0.1), MM)), "covers 0 pixels"),
        (lambda image: metrics.speckle_snr(image.T, GRID, LESION), "the grid's"),
        (lambda image: metrics.speckle_snr(-image, GRID, LESION), "negative"),
        (lambda image: metrics.speckle_snr(1j * image, GRID, LESION), "complex"),
        (lambda image: metrics.gcnr(np.nan * image, GRID, LESION, AROUND), "NaN"),
        (lambda image: metrics.picmus_contrast(image, GRID, LESION, 9 * MM), "less than the lesion's radius"),
        (lambda image: metrics.picmus_contrast(0 * image, GRID, LESION, MM), "no dB value"),
        (lambda image: metrics.speckle_resolution(image, Grid(GRID.x, 30 * GRID.z**2), LESION), "evenly"),
        (lambda image: metrics.ssim(image[:5], image[:5]), "at least 11"),
    ],
)
def test_bad_input_is_refused_with_the_fix(measure, message):
    with pytest.raises((ValueError, TypeError), match=message):
        measure(np.ones(GRID.shape))


@pytest.mark.parametrize("region", [LESION, AROUND, Rectangle(CENTER, 40 * MM, 6 * MM)])
def test_a_region_measures_all_its_pixels_whatever_the_order_of_the_axes(region):
    rng = np.random.default_rng(0)
    grid = Grid(rng.permutation(GRID.x[::10]), GRID.z[::-10])
    image = rng.rayleigh(size=grid.shape)
    pixels = image[region.mask(grid)]
    assert metrics.speckle_snr(image, grid, region) == pytest.approx(pixels.mean() / pixels.std())
