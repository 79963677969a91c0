"""What a cluster's launcher tells a process through its environment. Nothing here reaches a network."""

import os
import re
import warnings
from pathlib import Path

from usjax._core.extras import require

DEVICE_FILES = Path("/dev")


def own_gpus() -> list[int] | None:
    """Which of the GPUs that it sees this process should take, as JAX's `local_device_ids`.

    Left to itself, JAX takes the one GPU whose number is the process's own on its node. That leaves GPUs idle
    when there are more of them than processes, and fails when each process sees only its own.

    Returns:
        The GPUs' numbers, or an empty list for all of them, or None to leave the choice to JAX.
    """
    place = _place_on_node()
    if place is None or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    index, processes = place
    listed = _listed("CUDA_VISIBLE_DEVICES") or _listed("ROCR_VISIBLE_DEVICES")
    if processes == 1:
        return list(range(listed))
    allocated = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    seen = listed or allocated or len(list(DEVICE_FILES.glob("nvidia[0-9]*")))
    if not seen:
        return None
    # Open MPI does not pass Slurm's binding on: its processes all inherit the GPUs of the node.
    per_task = 0 if _under_open_mpi() else int(os.environ.get("SLURM_GPUS_PER_TASK", "0").split(":")[-1])
    if seen == per_task or seen * processes <= allocated or (listed and seen < processes and not allocated):
        return list(range(seen))  # The launcher, or a script, has given each process GPUs of its own.
    if seen < processes or seen < allocated:
        raise ValueError(
            f"cannot share this node's {allocated or seen} GPUs between {processes} processes that each see "
            f"{seen}: start one process for each GPU or one for each node, or set JAX_LOCAL_DEVICE_IDS"
        )
    each, idle = divmod(seen, processes)
    if idle and index == 0:
        warnings.warn(
            f"{processes} processes use {seen - idle} of this node's {seen} GPUs. "
            "One for each GPU, or one for the node, would use them all",
            stacklevel=3,
        )
    return list(range(index * each, (index + 1) * each))


def require_client() -> None:
    """Refuse to look for the other pods of a Kubernetes job without the package that JAX asks them with."""
    on_tpu = any(name.startswith("TPU_") for name in os.environ)  # JAX asks the TPUs first.
    if "KUBERNETES_SERVICE_HOST" in os.environ and not (on_tpu or _place_on_node()):
        require("finding the other hosts under Kubernetes", kubernetes="'jax[k8s]'")


def _under_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ


def _place_on_node() -> tuple[int, int] | None:
    """This process's index among those of its node, and their number, if `mpirun` or `srun` started it."""
    if _under_open_mpi():  # It comes first, since `mpirun` may run inside a Slurm job.
        return int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"]), int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if "SLURM_STEP_NODELIST" not in os.environ:  # A batch script's own shell has Slurm's other variables.
        return None
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE")
    if listed:
        tasks = _tasks_by_node(listed)[int(os.environ.get("SLURM_NODEID", 0))]
    else:
        tasks = -(-int(os.environ["SLURM_NTASKS"]) // int(os.environ.get("SLURM_STEP_NUM_NODES", 1)))
    return int(os.environ["SLURM_LOCALID"]), tasks


def _tasks_by_node(text: str) -> list[int]:
    """Slurm's list of how many tasks each node has, written out.

    >>> _tasks_by_node("4(x2),1")
    [4, 4, 1]
    """
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]


def _listed(variable: str) -> int:
    """How many GPUs a variable names, by number or by UUID."""
    names = (name.strip() for name in os.environ.get(variable, "").split(","))
    return sum(name not in ("", "-1", "NoDevFiles") for name in names)
