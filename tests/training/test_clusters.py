"""What JAX is told under each launcher. A recorder takes its place, so that nothing looks for a cluster."""

import os
import sys
import types
from unittest import mock

import jax
import pytest

from usjax.training import clusters, hosts

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": 4}


def slurm(tasks, task, node=0, **others):
    step = {"SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_TASKS_PER_NODE": tasks}
    return step | {"SLURM_LOCALID": task, "SLURM_NODEID": node} | others


def open_mpi(size, rank, **others):
    return {"OMPI_COMM_WORLD_LOCAL_SIZE": size, "OMPI_COMM_WORLD_LOCAL_RANK": rank} | others


@pytest.fixture
def initialize(monkeypatch, tmp_path):
    monkeypatch.setattr(jax.distributed, "initialize", mock.create_autospec(jax.distributed.initialize))
    monkeypatch.setattr(clusters, "DEVICE_FILES", tmp_path)
    return jax.distributed.initialize


@pytest.fixture
def gpus(initialize):
    def chosen(environment, *arguments):
        with mock.patch.dict(os.environ, {name: str(each) for name, each in environment.items()}, clear=True):
            hosts.connect(*arguments)
        return initialize.call_args.kwargs["local_device_ids"]

    return chosen


@pytest.mark.parametrize("arguments", [(), ("127.0.0.1:1", 8, 0)], ids=["distributed", "coordinator"])
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (slurm("1(x2)", 0, 1, **FOUR), [0, 1, 2, 3]),
        (slurm("1(x2)", 0), []),  # All that there are.
        (slurm("4(x2)", 3, 1, **FOUR), [3]),
        (slurm("2(x2)", 1, **FOUR), [2, 3]),
        (slurm("4(x2),2", 1, 2, **FOUR), [2, 3]),
        (slurm("", 1, **FOUR, SLURM_NTASKS=4, SLURM_STEP_NUM_NODES=2), [2, 3]),
        (slurm("2", 1, SLURM_GPUS_ON_NODE=8), [4, 5, 6, 7]),
        (slurm("2", 1, ROCR_VISIBLE_DEVICES="0,1"), [1]),
        (slurm("4", 3, **FOUR | {"CUDA_VISIBLE_DEVICES": "3"}), [0]),  # Bound by Slurm, as are the next two.
        (slurm("2", 1, **FOUR | {"CUDA_VISIBLE_DEVICES": "GPU-a1,GPU-b2"}), [0, 1]),
        (
            slurm("2", 1, CUDA_VISIBLE_DEVICES="0,1", SLURM_GPUS_ON_NODE=2, SLURM_GPUS_PER_TASK="h100:2"),
            [0, 1],
        ),
        (slurm("2", 1, **FOUR, SLURM_GPUS_PER_TASK=2), [2, 3]),  # With --gpu-bind=none.
        (slurm("4", 3, CUDA_VISIBLE_DEVICES="NoDevFiles"), None),
        (slurm("1", 0, **FOUR, JAX_LOCAL_DEVICE_IDS="1"), None),
        (open_mpi(1, 0, CUDA_VISIBLE_DEVICES="4,5"), [0, 1]),
        (open_mpi(4, 2, CUDA_VISIBLE_DEVICES="2"), [0]),  # Bound by a script.
        (open_mpi(2, 1, **slurm("1", 0, **FOUR, SLURM_GPUS_PER_TASK=4)), [2, 3]),
        (FOUR | {"SLURM_LOCALID": 0, "SLURM_TASKS_PER_NODE": 4}, None),  # A batch script, outside srun.
    ],
)
def test_the_processes_of_a_node_share_its_gpus(gpus, environment, expected, arguments):
    assert gpus(environment, *arguments) == expected


def test_gpus_that_no_variable_lists_are_counted_in_dev(gpus, tmp_path):
    for name in "nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm":
        (tmp_path / name).touch()
    assert [gpus(open_mpi(2, rank)) for rank in (0, 1)] == [[0, 1], [2, 3]]


def test_gpus_that_cannot_be_shared_evenly_are_reported(gpus):
    with pytest.warns(UserWarning, match="3 processes use 3 of this node's 4 GPUs"):
        assert gpus(slurm("3", 0, **FOUR)) == [0]
    for environment in slurm("8", 0, **FOUR), slurm("4", 0, **FOUR | {"CUDA_VISIBLE_DEVICES": "0,1"}):
        with pytest.raises(ValueError, match="cannot share this node's 4 GPUs"):
            gpus(environment)


def test_kubernetes_needs_its_package_unless_something_else_finds_the_hosts(gpus, initialize, monkeypatch):
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(ImportError, match=r"Kubernetes: pip install 'jax\[k8s\]'"):
        gpus(pod)
    initialize.assert_not_called()
    gpus(pod, "127.0.0.1:1", 2, 0)
    gpus(pod | {"TPU_WORKER_HOSTNAMES": "a,b"})
    gpus(pod | open_mpi(1, 0))
    monkeypatch.setitem(sys.modules, "kubernetes", types.SimpleNamespace(__spec__="installed"))
    assert gpus(pod) is None


def test_outside_any_cluster_the_message_says_how_to_start_one(gpus, initialize):
    initialize.side_effect = ValueError("coordinator_address should be defined.")
    with pytest.raises(ValueError, match="start the command with srun"):
        gpus({})
