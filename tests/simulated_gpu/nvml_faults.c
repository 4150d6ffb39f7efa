/* The ways in which a call to NVML can go wrong. docs/simulated-gpu.md lists the variables. */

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
