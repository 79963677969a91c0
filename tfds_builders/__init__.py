"""TFDS builders of ultrasound datasets. Importing this package registers them all."""

from tfds_builders import store
from tfds_builders.echo_patches import EchoPatches
from tfds_builders.invivo_rf import InvivoRf
from tfds_builders.recorded_rf import RecordedRf
from tfds_builders.rf_pairs import RfPairs
from tfds_builders.simulated_probes import SimulatedProbes
from tfds_builders.simulated_rf import SimulatedRf

__all__ = ["EchoPatches", "InvivoRf", "RecordedRf", "RfPairs", "SimulatedProbes", "SimulatedRf", "store"]
