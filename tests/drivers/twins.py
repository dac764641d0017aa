"""The tool that a stand-in runs to describe an image and to build its host twin.

    twins.py describe|freeze|build SOURCE STEM CXX VENDOR

SOURCE is the record that core/capture.cpp filed. Results are STEM.info and STEM.so.
"""

import os
import re
import sys
from contextlib import suppress

HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "twin")
BACKENDS = os.path.normpath(os.path.join(HEADERS, "../../../backends"))
INCLUDES = [f"-I{HEADERS}/include", f"-I{BACKENDS}"]

FLAGS = (
    "-O1 -w -fPIC -fpermissive -fvisibility=hidden -fno-gnu-unique -fno-exceptions"
    " -fno-rtti -fno-threadsafe-statics -fno-strict-aliasing -fwrapv -ffp-contract=off"
    " -fno-math-errno -fno-delete-null-pointer-checks -fsanitize=alignment"
    " -fno-asynchronous-unwind-tables -fno-stack-protector -fno-omit-frame-pointer -pipe"
    " -fmax-errors=5"
)


def save(path, data):
    draft = f"{path}.{os.getpid()}"
    with open(draft, "wb") as file:
        file.write(data)
    os.replace(draft, path)


def load(path):
    with open(path, "rb") as file:
        return file.read()


def run(command, text):
    import subprocess

    environment = {"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath, "LC_ALL": "C"}
    return subprocess.run(
        command, input=text, capture_output=True, encoding="latin-1", env=environment
    )


class Record:
    """What the real compiler was given."""

    def __init__(self, path):
        words = load(path).decode("latin-1").split("\0")
        self.fields = list(zip(words[:-1:2], words[1::2], strict=True))

    def all(self, kind):
        return [value for each, value in self.fields if each == kind]

    def save(self, path):
        save(path, "".join(f"{kind}\0{value}\0" for kind, value in self.fields).encode("latin-1"))

    def arch(self):
        found = re.search(r"(?:sm|compute)_(\d+)|(gfx\w+)", " ".join(self.all("option")))
        return found[1] or found[2] if found else "75"

    def preprocessor_flags(self, vendor):
        if vendor == "hip":
            names = "__HIP__ __HIPCC__ __HIPCC_RTC__ __HIP_DEVICE_COMPILE__ __HIP_PLATFORM_AMD__"
            names += f" __AMDGCN__ __{self.arch()}__"
        else:
            names = f"__CUDACC__ __CUDACC_RTC__ __CUDA_ARCH__={self.arch()}0"
        for major, minor in (version.split(".") for version in self.all("version")):
            names += f" __CUDACC_VER_MAJOR__={major} __CUDACC_VER_MINOR__={minor}"
            names += f" CUDART_VERSION={int(major) * 1000 + int(minor) * 10}"
        flags = [f"-D{name}" for name in names.split()]
        flags.append("-std=c++20" if "c++20" in " ".join(self.all("option")) else "-std=c++17")
        long_forms = {"define-macro": "-D", "undefine-macro": "-U", "include-path": "-I"}
        long_forms["pre-include"] = "-include"
        options = iter(self.all("option"))
        for option in options:
            if found := re.fullmatch(
                rf"(-[DUI]|-include|--({'|'.join(long_forms)}))[ =]?(.*)", option, re.S
            ):
                flags += [long_forms.get(found[2], found[1]), found[3] or next(options)]
        return flags


def freeze(source, stem, cxx, vendor):
    """Replaces the record's source with one that has its includes in it."""
    import tempfile

    record = Record(source)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in zip(record.all("path"), record.all("text"), strict=True):
            path = os.path.join(folder, name.lstrip("/"))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            save(path, text.encode("latin-1"))
        command = [cxx, "-E", "-dD", "-xc++", "-", *INCLUDES, f"-I{folder}"]
        command += ["-imacros", f"{HEADERS}/borrowed.h"]
        done = run(command + record.preprocessor_flags(vendor), record.all("source")[0])
    if done.returncode == 0:
        # The user's macros serve name expressions. They follow the text, which is expanded already.
        body = done.stdout[done.stdout.find('# 1 "<stdin>"') :]
        macros = re.compile(r"^#(?:define|undef) .*", re.M)
        text = macros.sub("", body) + "\n".join(["", *macros.findall(body), ""])
        record.fields[0] = ("source", text)
        record.save(source)


def describe(source, stem, cxx, vendor):
    import images

    with suppress(FileNotFoundError):  # Another process may be describing the same image.
        save(f"{stem}.info", images.describe(load(f"{stem}.image")).encode())
        os.unlink(f"{stem}.image")


def demangle(symbol):
    """Returns a symbol's name as source code would write it, and its parameter list."""
    if not symbol.startswith("_Z"):
        return symbol.split(".")[0], ""
    import ctypes

    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    text = (function(symbol.split(".")[0].encode(), None, None, None) or b"").decode()
    text = re.sub(r"^void |\(anonymous namespace\)::|_INTERNAL_\w+::|_GLOBAL__N_\w+::", "", text)
    depth = 0
    for at, letter in enumerate(text):
        depth += (letter == "<") - (letter == ">")
        if letter == "(" and depth == 0:
            return text[:at], text[at:]
    return text, ""


def tables(record, info, text):
    """Returns the lists of kernels and variables that the stand-in looks for in a twin."""
    given = dict(zip(record.all("lowered"), record.all("expression"), strict=True))
    lines = [line.split() for line in info.splitlines()]
    kernels = {line[1]: demangle(line[1]) for line in lines if line[0] == "kernel"}
    names = [name for name, _ in kernels.values()]
    out = ['#line 1 "<tables>"', "TWIN_EXPORT const standin::TwinKernel standin_kernels[] = {"]
    for symbol, (name, params) in kernels.items():
        overload = f"static_cast<void (*){params}>(&{name})" if names.count(name) > 1 else name
        out.append(f'standin::twin_of<({given.get(symbol, overload)})>("{symbol}"),')
    out += ["{}};", "TWIN_EXPORT const standin::TwinVariable standin_variables[] = {"]
    words = set(re.findall(r"\w+", text))
    for symbol in (line[1] for line in lines if line[0] == "variable"):
        name, params = demangle(symbol)
        # The compiler adds variables of its own, and those inside functions cannot be named.
        if not params and "$" not in symbol and name.split("<")[0].split("::")[-1] in words:
            out.append(f'{{"{symbol}", &{name}}},')
    return "\n".join([*out, "{}};", ""])


def on_host(text):
    """Rewrites what macros cannot: the two kinds of shared memory."""
    attribute = (
        r"(?:__attribute__\s*\(\(.*?\)\)+|(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\))"
    )

    def dynamic(found):
        declared = re.sub(rf"\b(?:extern|__shared__)\b|{attribute}", "", found["type"])
        return f"{declared} (&{found['name']})[]{found['rest']} = standin::DynamicShared();"

    text = re.sub(
        r"(?P<type>\b(?:extern\b[^;{}\n]*?\b__shared__|__shared__\s+extern)\b[^;{}\[]*?)"
        r"\b(?P<name>\w+)\s*\[\s*\](?P<rest>[^;]*);",
        dynamic,
        text,
    )
    text = re.sub(r"\bstatic\s+((?:\w+\s+)?__shared__)\b|\b(__shared__)\s+static\b", r"\1\2", text)
    text = re.sub(r"\b__shared__(\s+)alignas\b", r"__shared__\1__align__", text)
    return re.sub(r"\b__shared__\b", "static", text)


def build(source, stem, cxx, vendor):
    if not os.path.exists(source):
        sys.exit(
            "stand-in driver: this image was not compiled under tests/drivers/run, so its source is"
            " unknown. If it came from devgraph's disk cache, delete that cache."
        )
    record = Record(source)
    text = record.all("source")[0]
    program = f'#include "{HEADERS}/device.h"\n'
    if vendor == "hip" and "__half" in text and "standin_borrowed" not in text:
        program += "#include <hip/hip_fp16.h>\n"  # hiprtc has it built in.
    if vendor == "hip" and "cooperative_groups" in text and "::groups" not in text:
        program += "#include <cooperative_groups.h>\n"  # And these.
    program += f'#line 1 "<program>"\n{on_host(text)}\n'
    program += tables(record, load(f"{stem}.info").decode(), text)
    flags = [*FLAGS.split(), *record.preprocessor_flags(vendor), *INCLUDES]
    flags.append(f"-DTWIN_WARP_SIZE={64 if record.arch().startswith('gfx9') else 32}")
    flags += ["-DTWIN_HIP"] * (vendor == "hip")
    draft = f"{stem}.draft.{os.getpid()}"
    link = ["-shared", "-s", "-nostdlib", "-o", draft, "-lm", "-lgcc"]
    done = run([cxx, *flags, "-xc++", "-", *link], program)
    if done.returncode:
        sys.exit(f"stand-in driver: the host twin of {source} does not compile:\n{done.stderr}")
    os.replace(draft, f"{stem}.so")


if __name__ == "__main__":
    {"describe": describe, "freeze": freeze, "build": build}[sys.argv[1]](*sys.argv[2:])
