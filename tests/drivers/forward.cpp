// Bears the compiler library's name and passes each call to the stand-in, which calls the real one.
// It is preloaded into every process, so it does nothing until it is called.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

// No compiler function has more than eight parameters, and all are integers or pointers.
using Function = long (*)(long, long, long, long, long, long, long, long);

static Function resolve(const char* name) {
    void* driver = dlopen(DRIVER, RTLD_NOW);
    if (!driver) fprintf(stderr, "stand-in driver: %s\n", dlerror()), abort();
    return reinterpret_cast<Function (*)(const char*)>(dlsym(driver, "standin_compiler_symbol"))(
        name);
}

#define FORWARD(name)                                                                      \
    extern "C" long name(long a, long b, long c, long d, long e, long f, long g, long h) { \
        static Function function;                                                          \
        if (!function) function = resolve(#name);                                          \
        return function(a, b, c, d, e, f, g, h);                                           \
    }

#include "compiler_functions.inc"
