/* The ways in which a call to NVML can go wrong.
 *
 * The variables of the stand-in for NVML, each after SIMULATED_NVML_:
 * - UNSUPPORTED, FAILING, HANGING: the functions that are to do so, or `all`.
 * - CRASHING: functions that segfault once the working folder has a file `crash`.
 * - SLOW, DELAY: functions that answer late, and by how many milliseconds (150).
 * - ERROR, FAULTY_CARD: the status of failing functions, and the one card that has these faults.
 * - QUIRKS: any of over-100, bad-times, blackwell (only the newer call gives load by process),
 *   clears-buffer, lists-nothing, lists-own-pids, no-tensor-cores, spinning (96% at idle power).
 * - RECORD_BYTES: the size of a process record.
 * - THROTTLE, MEGAHERTZ: the throttle bits while busy, and the clock then (1,410 of 1,980).
 * - DEFAULT_WATTS: the default power limit (400). At the power cap, the limit is 300 W at most.
 * - PID_SHIFT, OUTSIDER: a number added to all PIDs, or only to one that the lists also leave out.
 * - MIG, MPS_SERVER, DISPLAY_SERVER: the PID that has a MIG instance to itself, or is that server.
 * - LOG: logs calls to nvml.log. */

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nvml_parts.h"

bool is_listed(const char *variable, const char *word) {
    const char *words = getenv(variable) ?: "";
    size_t length = strlen(word);
    for (const char *at = words; (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length])) return true;
    return false;
}

long number_in(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 0) : otherwise;
}

static bool names(const char *variable, const char *function) {
    return is_listed(variable, function) || is_listed(variable, "all");
}

nvmlReturn_t enter(const char *function, nvmlDevice_t device) {
    if (getenv("SIMULATED_NVML_LOG")) {
        int log = open_shared("nvml.log", O_APPEND);
        dprintf(log, "%s\n", function);
        close(log);
    }
    long faulty_card = number_in("SIMULATED_NVML_FAULTY_CARD", -1);
    if (faulty_card >= 0 && (!device || device->card != faulty_card)) return NVML_SUCCESS;

    volatile int *volatile nowhere = NULL;
    if (names("SIMULATED_NVML_CRASHING", function) && access("crash", F_OK) == 0) *nowhere = 0;
    while (names("SIMULATED_NVML_HANGING", function)) pause();
    if (names("SIMULATED_NVML_SLOW", function)) usleep(number_in("SIMULATED_NVML_DELAY", 150) * 1000);
    if (names("SIMULATED_NVML_UNSUPPORTED", function)) return NVML_ERROR_NOT_SUPPORTED;
    if (names("SIMULATED_NVML_FAILING", function)) return number_in("SIMULATED_NVML_ERROR", NVML_ERROR_UNKNOWN);
    return NVML_SUCCESS;
}
