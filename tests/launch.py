"""Real processes that meet on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*arguments, processes=2, cwd=None, check=True, **environment):
    """Run `python ARGUMENTS` as torchrun would, and return each process's exit status, output and errors.

    torchrun itself listens on every interface, so the meeting point is made here.
    """
    from torch.distributed import TCPStore

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        store = TCPStore(
            "127.0.0.1",
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=os.dup(listener.fileno()),
        )
    variables = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": str(processes),
        "LOCAL_WORLD_SIZE": str(processes),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "DS_ACCELERATOR": "cpu",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # for ninja
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
        ),
        **environment,
    }
    logs = [[tempfile.TemporaryFile("w+") for _ in range(2)] for _ in range(processes)]  # noqa: SIM115
    jobs = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env={**variables, "RANK": str(rank), "LOCAL_RANK": str(rank)},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
        )
        for rank, (out, errors) in enumerate(logs)
    ]
    try:
        for job in jobs:
            job.wait(timeout=1500)
    finally:
        for job in jobs:
            job.kill()
        del store
    results = []
    for job, files in zip(jobs, logs, strict=True):
        with files[0], files[1]:
            results.append((job.returncode, *(file.seek(0) or file.read() for file in files)))
    assert not check or not any(status for status, _, _ in results), "\n".join(
        e[-4000:] for _, _, e in results
    )
    return results
