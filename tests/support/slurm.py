"""A real Slurm with two nodes, on this host, in a folder of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import Process, wait_until
from tests.support.proxy import free_address

NODES = ("n1", "n2")
CONFIGURATION = """
ClusterName=weft
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ReturnToService=2
KillWait=5
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=1000 Gres=gpu:3
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=main Nodes=n1,n2 Default=YES State=UP
"""


class Slurm:
    def __enter__(self):
        daemons = ("munged", "slurmctld", "slurmd")
        if os.geteuid() != 0 or not all(map(shutil.which, daemons)):
            pytest.skip("this takes root, and Slurm's and munge's daemons")
        # A socket's path must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm"))
        self.daemons = {}
        return self

    def start(self):
        folder = self.folder
        host, ports = socket.gethostname(), [free_address().split(":")[1] for _ in range(3)]
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, ports=ports, folder=folder)
        )
        # Slurm takes any device for a GPU. Their numbers become CUDA_VISIBLE_DEVICES.
        for gpu, device in enumerate(("null", "zero", "full")):
            (folder / f"nvidia{gpu}").symlink_to(f"/dev/{device}")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/nvidia[0-2]\n")
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")

        files = (
            ("key-file", "key"),
            ("socket", "socket"),
            ("pid-file", "pid"),
            ("seed-file", "seed"),
        )
        self._start("munged", "munged", "-Ff", *(f"--{o}={folder}/munge.{e}" for o, e in files))
        wait_until((folder / "munge.socket").exists)
        self._start("slurmctld", "slurmctld", "-D")
        for node in NODES:
            self._start(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: self("sinfo", "--noheader", "--format=%D %T") == "2 idle")
        return self

    def _start(self, name, *command):
        self.daemons[name] = Process(self.folder / f"{name}.log", command)

    def __call__(self, *command):
        return subprocess.run(
            list(map(str, command)), capture_output=True, text=True
        ).stdout.strip()

    def field(self, job, name):
        return self("squeue", "--noheader", "--states=all", "--jobs", job, f"--Format={name}:999")

    def cancel_all(self):
        self("scancel", "--user", "root")
        wait_until(lambda: not self("squeue", "--noheader"))

    def __exit__(self, *_):
        for name, daemon in reversed(self.daemons.items()):
            daemon.kill()
            daemon.wait()
            print(f"--- {name}\n{daemon.log()}")
        del os.environ["SLURM_CONF"]
        shutil.rmtree(self.folder)
