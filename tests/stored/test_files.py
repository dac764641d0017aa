"""Saves that fail, files that are damaged, and the memory that both take."""

import errno
import gc
import json
import os
import random
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import devgraph as dg
from devgraph.testing.conformance.support import assert_holds, raises_naming
from tests.interrupts import interrupts
from tests.stored import forging

VERSION_1 = Path(__file__).with_name("version-1.dgraph")
ROOT = Path(__file__).parents[2]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


def python(script, *args):
    command = [sys.executable, "-c", script, *map(str, args)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=250)


def filled(cpu, value, size=4):
    b = dg.GraphBuilder(cpu)
    b.add_memset(b.param("x", cpu.zeros(size)), value)
    return b.build()


FULL_DISK = """
import resource, signal, sys
import devgraph as dg
b = dg.GraphBuilder(dg.device("cpu"))
b.param("x", b.device.zeros(1 << 18))
graph = b.build()
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for limit in (0, 100, 1 << 19, (1 << 20) + 500):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        graph.save(sys.argv[1])
    except dg.Error as error:
        print(error.errno, flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
graph.save(sys.argv[1])
"""


@on_linux
def test_a_save_that_runs_out_of_room_or_is_killed_leaves_the_old_file(cpu, path):
    filled(cpu, 1).save(path)
    old, done = path.read_bytes(), python(FULL_DISK, path)
    assert (done.returncode, done.stdout.split()) == (-signal.SIGXFSZ, [str(errno.EFBIG)] * 4)
    assert path.read_bytes() == old
    assert len([*path.parent.glob("*.draft")]) == 1  # Only the killed save leaves its draft.


def test_a_save_keeps_a_link_and_the_files_mode_and_replaces_nothing_but_a_file(cpu, path):
    link, pipe, graph = path.with_name("link"), path.with_name("pipe"), filled(cpu, 3)
    path.touch(0o600)
    link.symlink_to(path)
    graph.save(str(link))
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    (again := dg.load(path, cpu)).replay()
    assert_holds(again.params["x"], [3] * 4)
    os.mkfifo(pipe)
    for call in (graph.save, dg.load):
        for wrong in (pipe, path.parent):
            with raises_naming(dg.ArgumentError, wrong):
                call(wrong)
        with pytest.raises(FileNotFoundError):
            call(path.parent / "missing" / "graph")


def test_a_newer_file_says_so(cpu, path):
    filled(cpu, 1).save(path)
    forging.rewritten(path, manifest={"version": 2, "members": None})
    with raises_naming(dg.FormatError, path, "version 2", "upgrade"):
        dg.load(path, cpu)


def test_a_small_archive_that_was_zipped_again_still_loads(cpu, path):
    filled(cpu, 3).save(path)
    forging.write(path, dict(sorted(forging.members_of(path).items())), zipfile.ZIP_DEFLATED)
    (graph := dg.load(path, cpu)).replay()
    assert_holds(graph.params["x"], [3] * 4)


def changed(kind, **fields):
    return lambda steps: [step | fields if step["step"] == kind else step for step in steps]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (changed("node", infer_before=0), dg.RaceError, "node 0"),
        (changed("node", deps=[1]), dg.FormatError, "comes after"),
        (changed("param", name="wait"), dg.ArgumentError, "keyword"),
        (changed("buffer", offset=4), dg.FormatError, "reaches past"),
        (changed("view", high=4), dg.FormatError, "view"),
        (changed("memory", bytes=1 << 40), dg.FormatError, "larger"),
        (changed("cell", operator="eval"), dg.FormatError, "eval"),
        (lambda steps: steps[:-1], dg.FormatError, "too soon"),
    ],
)
def test_a_loaded_graph_gets_the_checks_of_a_recorded_one(cpu, path, change, error, words):
    b = dg.GraphBuilder(cpu)
    x = b.param("x", cpu.zeros(4))
    b.add_memset(x, 1)
    b.add_memset(x, 2)
    b.build().save(path)
    forging.rewritten(path, change)
    with raises_naming(error, path, words):
        dg.load(path, cpu)


@pytest.mark.parametrize("name", ["../../{}", "/../..{}", "/a/../../..{}", "{}/."])
def test_no_name_in_a_file_leads_out_of_its_folder(cpu, path, tmp_path, monkeypatch, name):
    name = name.format(tmp_path / "planted.h")
    monkeypatch.setattr("tempfile.tempdir", str(inside := tmp_path / "a" / "b"))
    inside.mkdir(parents=True)

    def with_header(steps):
        for step in steps:
            if step["step"] == "program":
                step["source"]["headers"] = {name: "description.txt"}
            yield step

    path.write_bytes(VERSION_1.read_bytes())
    forging.rewritten(path, with_header)
    with raises_naming(dg.FormatError, "path"):
        dg.load(path, cpu)
    forging.write(path, forging.members_of(VERSION_1) | {name: b"planted"})
    with raises_naming(dg.FormatError, "members"):
        dg.load(path, cpu)
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]


@on_linux
@pytest.mark.parametrize("rounds", [150, pytest.param(2500, marks=pytest.mark.slow)])
def test_damaged_files_are_refused_under_a_cap_on_memory(path, rounds):
    done = python("from tests.stored.fuzz import main; main()", path, rounds)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert min(counts["damaged, refused"], counts["forged, refused"]) > rounds // 2


STREAM = """
import resource, sys
import numpy as np
import devgraph as dg
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
path, device, nbytes = sys.argv[2], dg.device(sys.argv[3]), int(sys.argv[4])
device.zeros(1).numpy()
before = peak()
if sys.argv[1] == "save":
    b = dg.GraphBuilder(device)
    device.memset(x := device.empty(nbytes // 4, np.int32), 7)
    b.param("head", x[: x.size // 2 + 1]), b.param("tail", x[x.size // 2 :])
    x[-1:].write([8])
    b.build().save(path)
else:
    assert dg.load(path, device).params["tail"][-2:].numpy().tolist() == [7, 8]
print(peak() - before - nbytes)
"""


@on_linux
@pytest.mark.slow
def test_a_gibibyte_is_streamed(devgraph_device, path):
    nbytes = min(1 << 30, devgraph_device._core.info.max_alloc_bytes)
    for deed in ("save", "load"):
        done = python(STREAM, deed, path, devgraph_device.name, nbytes)
        assert done.returncode == 0, done.stderr
        assert int(done.stdout) <= 128 << 20
    path.unlink()


def test_every_cut_of_a_small_file_is_refused(cpu, path):
    filled(cpu, 1).save(path)
    whole = path.read_bytes()
    for length in random.Random(1).sample(range(len(whole)), 200):
        path.write_bytes(whole[:length])
        with pytest.raises(dg.FormatError):
            dg.load(path, cpu)


@pytest.mark.slow
def test_an_interrupt_inside_zipfile_comes_out_and_leaves_one_whole_file(cpu, path, monkeypatch):
    monkeypatch.setattr("tests.interrupts._is_watched", lambda file, _: file == zipfile.__file__)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    graph = filled(cpu, 1)
    graph.save(path)
    gc.collect()  # Archives that other tests dropped have finalisers.
    for action in (lambda: graph.save(path), lambda: dg.load(path, cpu)):
        for interrupt in interrupts(repeats=1):
            interrupt(action)
    assert os.listdir(path.parent) == [path.name]
    assert_holds(dg.load(path, cpu).params["x"], [0] * 4)
