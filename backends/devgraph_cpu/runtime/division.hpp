// Integer division by zero, which a GPU and Arm let pass, and on which x86 traps.
// OpenCL C is translated to a division that checks, so only CUDA C++ needs this.

namespace dg {

#if defined(__x86_64__) && defined(__linux__)

static struct sigaction earlier_action;

// Returns the length of the `div` or `idiv` instruction at `code`, or 0 for any other.
static int division_length(const unsigned char *code) {
    const unsigned char *at = code;
    while (*at == 0x66 || *at == 0x67 || *at == 0x64 || *at == 0x2E || (*at & 0xF0) == 0x40) at++;
    if ((*at++ & 0xFE) != 0xF6) return 0;
    const int mode = *at >> 6, operation = *at >> 3 & 7;
    int base = *at++ & 7;
    if (operation < 6) return 0;
    if (mode != 3 && base == 4) base = *at++ & 7;
    return at - code + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

static void on_division(int signal, siginfo_t *info, void *context) {
    greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    const Thread *thread = current_thread;
    if (info->si_code > 0 && thread && thread->run && !thread->in_python) {
        auto *code = reinterpret_cast<const unsigned char *>(registers[REG_RIP]);
        if (int length = division_length(code)) {
            registers[REG_RIP] += length;
            registers[REG_RAX] = registers[REG_RDX] = 0;
            return;
        }
    }
    if (earlier_action.sa_flags & SA_SIGINFO)
        return earlier_action.sa_sigaction(signal, info, context);
    if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN)
        return earlier_action.sa_handler(signal);
    sigaction(SIGFPE, &earlier_action, nullptr);
    raise(SIGFPE);
}

DG_EXPORT void dg_survive_division() {
    static std::atomic<bool> installed;
    if (installed.exchange(true)) return;
    struct sigaction action = {};
    action.sa_sigaction = on_division;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGFPE, &action, &earlier_action);
}

#else

DG_EXPORT void dg_survive_division() {}

#endif

}  // namespace dg
