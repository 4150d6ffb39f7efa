#include "kernel_driver.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "timeline.h"
#include "truth.h"

enum { CLIENT = 0x41, VIDEO_MEMORY = 0x40, CONTEXT_SHARE = 0x9067, CHANNEL = 0xc86f };

static int control, unified_memory, devices[DEVICES];

static void request(int file, unsigned long number, const char *name, void *arguments) {
    uint64_t start = now();
    ioctl(file, number, arguments);
    log_truth("ioctl", name, now() - start);
}

static void rm_alloc(uint32_t class, void *parameters, uint32_t size) {
    struct {
        uint32_t root, parent, handle, class;
        void *parameters, *rights;
        uint32_t size, flags, status;
    } arguments = {.class = class, .parameters = parameters, .size = size};
    request(control, 0xc030462b, "NV_ESC_RM_ALLOC", &arguments);
}

static void rm_control(uint32_t command) {
    uint32_t arguments[8] = {[2] = command};
    request(control, 0xc020462a, "NV_ESC_RM_CONTROL", arguments);
}

static void with_uuid(unsigned long number, const char *name, int device) {
    uint8_t arguments[56] = {[15] = device};
    request(unified_memory, number, name, arguments);
}

void driver_start(void) {
    control = open_shared("nvidiactl", 0);
    unified_memory = open_shared("nvidia-uvm", 0);
    rm_alloc(CLIENT, NULL, 0);
    request(unified_memory, 0x30000001, "UVM_INITIALIZE", (uint64_t[2]){0});
    for (int device = 0; device < DEVICES; device++) {
        char name[16];
        snprintf(name, sizeof name, "nvidia%d", device);
        devices[device] = open_shared(name, 0);
        request(devices[device], 0xc00446c9, "NV_ESC_REGISTER_FD", &control);
        rm_control(0x20801303);
        with_uuid(37, "UVM_REGISTER_GPU", device);
    }
}

void driver_make_context(int device) {
    with_uuid(25, "UVM_REGISTER_GPU_VASPACE", device);
    rm_alloc(CONTEXT_SHARE, NULL, 0);
    for (int channel = 0; channel < 4; channel++) {
        rm_alloc(CHANNEL, NULL, 0);
        with_uuid(27, "UVM_REGISTER_CHANNEL", device);
    }
    rm_control(0xa06c0101);
}

void driver_allocate(uint64_t address, uint64_t bytes) {
    uint64_t memory[16] = {[8] = bytes};
    rm_alloc(VIDEO_MEMORY, memory, sizeof memory);
    uint64_t range[9264 / 8] = {address, bytes};
    request(unified_memory, 73, "UVM_CREATE_EXTERNAL_RANGE", range);
    request(unified_memory, 33, "UVM_MAP_EXTERNAL_ALLOCATION", range);
}

void driver_free(uint64_t address, uint64_t bytes) {
    request(unified_memory, 34, "UVM_FREE", (uint64_t[3]){address, bytes});
    request(control, 0xc0104629, "NV_ESC_RM_FREE", (uint32_t[4]){0});
}
