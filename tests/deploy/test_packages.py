"""Installed in each way, outside the checkout, Weft serves a split model."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support import api
from tests.support.processes import Processes
from tests.support.program import BUILD, SOURCE, output_of

pytestmark = pytest.mark.unsanitized


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pack(generator, folder):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    (package,) = folder.glob("weft*")
    return package


def from_cmake(folder):
    call("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def from_deb(folder):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("this takes dpkg-dev")
    package = pack("DEB", folder)
    assert re.search("libgrpc.*libsqlite3", call("dpkg-deb", "--field", package, "Depends"))
    call("dpkg-deb", "--extract", package, folder / "root")
    assert not list(folder.glob("root/**/*.so*"))
    return folder / "root" / "usr"


def from_tarball(folder):
    (folder / "moved here").mkdir(parents=True)
    call("tar", "-xf", pack("TGZ", folder), "-C", folder / "moved here", "--strip-components=1")
    paths = re.findall(r"=> (.*) \(", call("ldd", folder / "moved here/bin/weft"))
    foreign = [path for path in paths if not path.startswith(str(folder))]
    assert len(foreign) < len(paths)
    assert all(re.search(r"/lib(c|m|gcc_s|resolv|stdc\+\+)\.so", path) for path in foreign)
    return folder / "moved here"


@pytest.mark.parametrize("install", [from_cmake, from_deb, from_tarball])
def test_an_installed_weft_serves_its_own_clients(server, tiny, tmp_path, monkeypatch, install):
    monkeypatch.chdir(tmp_path)
    prefix = install(tmp_path / "installed")
    weft = prefix / "bin" / "weft"
    assert output_of("--version", program=weft) == output_of("--version")
    for path in prefix.glob("lib/cmake/weft/*"):
        assert str(SOURCE) not in path.read_text()

    protos = prefix / "share/weft/proto"
    assert protos.samefile(prefix / "share/doc/weft/proto")
    generate = (sys.executable, "-m", "grpc_tools.protoc", "-I", protos, "--python_out=.")
    call(*generate, *protos.glob("weft/v1/*.proto"))
    assert len(list(tmp_path.glob("weft/v1/*_pb2.py"))) == 3
    example = prefix / "share/doc/weft/examples/cpp_client"
    call("cmake", "-S", example, "-B", "client", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", "client")

    request = api.request("the", 32, ignore_eos=False)
    with Processes(tmp_path, weft) as processes:
        installed = processes.serve(tiny)
        assert [worker.layers > 0 for worker in installed.status().workers] == [True, True]
        text = subprocess.check_output(["client/stream_reply", installed.address, "the"]).decode()
    assert text == server.generate(request).choices[0].text + "\n"
