/* `empty_probe PID FILE OFFSET [and-return]` holds a uprobe whose program does nothing, until Ctrl-C.
 *
 * Debian's bpftrace is built without support for probes inside a function. */

#include <err.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int load_empty_program(void) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_KPROBE, .insn_cnt = 2};
    load.insns = (uintptr_t)code;
    load.license = (uintptr_t)"Dual MIT/GPL";
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (program < 0) err(1, "cannot load the program");
    return program;
}

static void attach(pid_t pid, const char *path, uint64_t offset, bool is_return) {
    struct perf_event_attr probe = {
        .size = sizeof probe, .config = is_return, .uprobe_path = (uintptr_t)path, .probe_offset = offset};
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    if (!type || fscanf(type, "%u", &probe.type) != 1) errx(1, "this kernel has no uprobes");
    fclose(type);
    int event = syscall(SYS_perf_event_open, &probe, pid, -1, -1, 0);
    if (event < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, load_empty_program())) err(1, "cannot attach");
}

int main(int count, char **arguments) {
    if (count < 4 || atoi(arguments[1]) <= 0) errx(2, "usage: empty_probe PID FILE OFFSET [and-return]");
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    sigprocmask(SIG_BLOCK, &interrupt, NULL);

    uint64_t offset = strtoull(arguments[3], NULL, 0);
    attach(atoi(arguments[1]), arguments[2], offset, false);
    if (count > 4) attach(atoi(arguments[1]), arguments[2], offset, true);
    fputs("Attached\n", stderr);
    return sigwait(&interrupt, &(int){0});
}
