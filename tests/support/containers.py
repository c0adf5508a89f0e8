"""Containers' commands as processes, each on a host of its own. No container engine is involved."""

import re
import shutil
import subprocess
import sys

import pytest

FETCH = """
import ssl, sys, urllib.request as r
https = r.HTTPSHandler(context=ssl._create_unverified_context())  # As a kubelet's probe.
r.build_opener(r.ProxyHandler({}), https).open(sys.argv[1])
"""


def program(name, *arguments, **options):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, **options)


class Containers:
    def __init__(self, processes, network, names):
        """`names` are those of the first host."""
        self.processes, self.network = processes, network
        self.hosts_file = processes.folder / "hosts"
        self.hosts_file.write_text(f"127.0.0.1 localhost\n192.0.2.1 {' '.join(names)}\n")

    def start(self, host, arguments, environment, mounts):
        """A path under one of `mounts` is moved to the folder that it maps to."""

        def mounted(text):
            for path, folder in mounts.items():
                if re.match(rf"([^/]*=)?{path}(/|$)", text):
                    return text.replace(path, str(folder), 1)
            return text

        settings = [f"{name}={mounted(value)}" for name, value in environment.items()]
        with_names = ("sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', self.hosts_file)
        prefix = (*self.network.on(host), *with_names, "env", *settings)
        return self.processes.start(*map(mounted, arguments), prefix=prefix)

    def answers(self, url):
        """Whether the last host gets a success from it."""
        command = [*self.network.on(-1), sys.executable, "-c", FETCH, url]
        return subprocess.run(command, capture_output=True).returncode == 0
