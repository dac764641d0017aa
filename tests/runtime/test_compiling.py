import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import DiskCache, Source
from devgraph.runtime.includes import cache_key, find_includes
from tests.core import KERNELS


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DEVGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(driver, folder, monkeypatch):
    """The sources that reach the compiler of a device that uses the disk cache."""
    seen, compile_source = [], driver.compile
    monkeypatch.setattr(driver, "compiler_id", lambda: "one")
    monkeypatch.setattr(driver, "compile", lambda text: seen.append(text) or compile_source(text))
    return seen


def test_a_program_is_compiled_once_for_each_set_of_inputs(dev, driver, compiles):
    settings = [{}, {"defines": {"A": 1}}, {"defines": {"A": 1.0}}, {"options": ["-w"]}]
    for setting in settings * 2:
        assert "add" in dev.compile(KERNELS, **setting)
    assert len(compiles) == 4
    driver.compiler_id = lambda: "two"
    dev.compile(KERNELS)
    assert len(compiles) == 5


@pytest.mark.parametrize("damage", ["truncate", "flip", "share", "block"])
def test_a_cache_that_cannot_be_trusted_is_passed_over(dev, compiles, folder, damage):
    dev.compile(KERNELS)
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode | entry.stat().st_mode) & 0o077 == 0
    if damage == "truncate":
        entry.write_bytes(entry.read_bytes()[:100])
    elif damage == "flip":
        entry.write_bytes(entry.read_bytes().replace(b"amount", b"amonut"))
    elif damage == "share":
        folder.chmod(0o777)
    else:
        entry.unlink()
        folder.rmdir()
        folder.touch()
    assert dev.compile(KERNELS)["add"].params[2].name == "amount"
    assert len(compiles) == 2


def test_the_cache_drops_what_was_used_longest_ago(folder):
    cache = DiskCache(max_bytes=3500)
    for key in "abc":
        cache.put(key, bytes(1000))
    for entry in folder.iterdir():
        os.utime(entry, (1, 1))
    cache.get("a"), cache.get("c")
    cache.put("d", bytes(1000))
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]


def test_processes_that_compile_at_once_all_get_the_right_program(folder):
    code = (
        "import devgraph as dg; dev = dg.device('cpu'); x = dev.zeros(1, 'int32');"
        "k = dev.compile('__kernel void k(__global int *x) { *x = 42; }')['k'];"
        "dev.launch(k, x, grid=1, block=1); print(x.numpy()[0])"
    )
    runs = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in "ab"]
    assert [run.communicate(timeout=120)[0] for run in runs] == [b"42\n"] * 2


@pytest.mark.parametrize("how", ["dirs", "-I", "-Ijoined"])
def test_the_key_follows_nested_and_shadowing_headers(tmp_path, how):
    near, far = tmp_path / "near dir", tmp_path / "far"
    near.mkdir(), far.mkdir()
    (far / "a.h").write_text('# /* */ include \\\n"b.h"\n#include "a.h"')
    options = {"dirs": (), "-I": ("-I", str(far)), "-Ijoined": (f"-I{far}",)}[how]
    folders = (str(near),) if options else (str(near), str(far))
    source = Source("#include <a.h>\n", include_dirs=folders, options=options)
    keys = set()
    for path, text in [(far / "b.h", "1"), (far / "b.h", "2"), (near / "a.h", "3")]:
        path.write_text(text)
        keys.add(cache_key("c", source))
    assert len(keys - {None}) == 3


def test_headers_that_include_each_other_through_a_link_are_read_once(tmp_path):
    (tmp_path / "lib").symlink_to(".")
    (tmp_path / "a.h").write_text('#include "lib/b.h"')
    (tmp_path / "b.h").write_text('#include "lib/a.h"')
    found = find_includes(Source("#include <lib/a.h>\n", include_dirs=(str(tmp_path),)))
    assert (found.complete, len(found.texts)) == (True, 2)


def test_a_toolkit_is_not_searched_for_a_source_that_has_no_key(tmp_path):
    (toolkit := tmp_path / "cuda").mkdir()
    (toolkit / "cuda_runtime_api.h").write_text("#include COMPUTED")
    (own := tmp_path / "own.h").write_text("")
    text = '#include <cuda_runtime_api.h>\n#include "own.h"\n'
    found = find_includes(Source(text, include_dirs=(str(toolkit), str(tmp_path))))
    assert list(found.texts) == [str(own)]


@pytest.mark.parametrize(
    "source",
    [
        Source("#include HEADER\n"),
        Source('#if __has_include("a.h")\n#endif\n'),
        Source("\n", options=("-include", "a.h")),
    ],
)
def test_a_source_whose_inputs_are_unknown_has_no_key(source):
    assert cache_key("c", source) is None


def test_a_source_past_the_limit_is_refused(dev, tmp_path):
    with open(tmp_path / "huge.cl", "wb") as file:
        file.truncate(1 << 36)
    for source in (tmp_path / "huge.cl", " " * (16 << 20) + "x", "é" * (9 << 20)):
        with pytest.raises(dg.LimitError, match="16 MiB"):
            dev.compile(source)


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ("kernels/a.cl", {}, "pathlib.Path"),
        (Path("missing.cl"), {}, "cannot read .*missing.cl"),
        (b"", {}, "source text"),
        ("", {"options": "-w"}, "must be a list"),
        ("", {"defines": {"A B": 1}}, "macro's name"),
        ("", {"defines": {"A": "1\n2"}}, "one line"),
        ("", {"language": "pyhton"}, "languages: python"),
    ],
)
def test_bad_arguments_to_compile_name_their_cause(dev, source, settings, cause):
    with pytest.raises(dg.ArgumentError, match=cause):
        dev.compile(source, **settings)


def stored(version=1, backend="watched"):
    """Spells out format version 1, which every later release must open."""
    param = '{"kind":"buffer","type":"int32*","dtype":"int32","size":4,"align":4,"lanes":1,'
    header = f'{{"backend":"{backend}","kernels":{{"k":[{param}"const":false,"name":"x"}}]}}}}'
    body = b"DEVGRAPH" + bytes([version, 0, 0, 0, len(header), 0, 0, 0]) + header.encode()
    body += b'numpy 1\ndef k(grid, block, x: "int32*"): x[0] = 7\n'
    return body + hashlib.sha256(body).digest()


def test_a_binary_of_format_version_1_opens(dev, tmp_path):
    (tmp_path / "k.bin").write_bytes(stored())
    x = dev.zeros(1, np.int32)
    dev.launch(dev.load(tmp_path / "k.bin")["k"], x, grid=1, block=1)
    assert x.numpy()[0] == 7


@pytest.mark.parametrize(
    ("binary", "cause"),
    [
        (stored(version=2), "upgrade devgraph"),
        (stored(backend="cuda"), "for the cuda backend"),
        (b"\x7fELF", "not a devgraph binary"),
        (b"", "truncated"),
    ],
    ids=["newer", "other backend", "foreign", "empty"],
)
def test_a_binary_that_cannot_run_here_says_why(dev, binary, cause):
    with pytest.raises(dg.CompileError, match=cause):
        dev.load(binary)


@pytest.mark.parametrize("name", ["k.cu", "K.CU", "k.Cu", "k.cuh"])
def test_a_cuda_file_is_known_by_its_suffix_in_any_case(tmp_path, name):
    (tmp_path / name).write_text("__global__ void k(int *x) {}")
    assert list(dg.device("cpu").compile(tmp_path / name)) == ["k"]
    with pytest.raises(dg.ArgumentError, match="looks like a file"):
        dg.device("cpu").compile(name)
