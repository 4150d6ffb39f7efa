#include "kernel_driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "../devices.h"
#include "../timeline.h"
#include "truth.h"

enum {
    CLIENT = 0x41,
    VIDEO_MEMORY = 0x40,
    USER_PAGES = 0x71,
    CONTEXT_SHARE = 0x9067,
    CHANNEL_GROUP = 0xa06c,
    CHANNEL = 0xc86f,
};
enum { CHANNELS = 4, LARGEST_REQUEST = 9264, GUARD = 64 };

static int control_file, uvm_file;
static uint32_t handles_made;

/* The request being built. The driver's lock guards it. */
static _Alignas(8) uint8_t arguments[LARGEST_REQUEST + GUARD];
static size_t argument_bytes;

static int branch(void) { return atoi(driver_version()); }

/* What follows the struct is not zero, so that reading it by another version's layout shows. */
static void begin_request(size_t size) {
    memset(arguments, 0, argument_bytes = size);
    memset(arguments + size, 0xee, GUARD);
}

static void put32(size_t offset, uint32_t value) { memcpy(arguments + offset, &value, sizeof value); }

static void put64(size_t offset, uint64_t value) { memcpy(arguments + offset, &value, sizeof value); }

static void send_request(int file, unsigned long request, const char *name) {
    uint64_t start = now();
    ioctl(file, request, arguments);
    log_ioctl(name, now() - start);
}

/* Unlike UVM's, these request words carry the struct's size. */
static void send_escape(int file, unsigned number, const char *name) {
    send_request(file, _IOC(_IOC_READ | _IOC_WRITE, 'F', number, argument_bytes), name);
}

static void log_bytes(uint64_t bytes) { log_keys("bytes=%" PRIu64, bytes); }

static void log_rm_status(uint32_t status) {
    if (status) log_keys("status=%#x", status);
}

static void begin_object(size_t size, uint32_t class) {
    begin_request(size);
    put32(8, 0x5c000000 + ++handles_made);
    put32(12, class);
}

static void rm_alloc(uint32_t class, uint64_t bytes, uint32_t status) {
    uint64_t memory[16] = {[8] = bytes};
    begin_object(branch() >= 535 ? 48 : 40, class);
    if (class == VIDEO_MEMORY) put64(16, (uint64_t)memory);
    if (class == VIDEO_MEMORY && branch() >= 535) put32(32, branch() >= 545 ? 128 : 120);
    put32(branch() >= 535 ? 40 : branch() >= 525 ? 36 : 32, status);
    send_escape(control_file, 0x2b, "NV_ESC_RM_ALLOC");
    log_keys("class=%#x", class);
    if (class == VIDEO_MEMORY) log_bytes(bytes);
    log_rm_status(status);
}

static void rm_control(uint32_t command, uint32_t status) {
    begin_request(32);
    put32(8, command);
    put32(28, status);
    send_escape(control_file, 0x2a, "NV_ESC_RM_CONTROL");
    log_keys("command=%#x", command);
    log_rm_status(status);
}

static void uvm_for_card(unsigned number, const char *name, size_t size, unsigned card) {
    begin_request(size);
    card_uuid(card, arguments);
    send_request(uvm_file, number, name);
}

static void uvm_for_range(unsigned number, const char *name, size_t size, void *address, uint64_t bytes) {
    bool has_length = size > 16;
    begin_request(size);
    put64(0, (uint64_t)address);
    if (has_length) put64(8, bytes);
    send_request(uvm_file, number, name);
    if (has_length) log_bytes(bytes);
}

void driver_start(void) {
    control_file = open_shared("nvidiactl", 0);
    uvm_file = open_shared("nvidia-uvm", 0);

    /* Only the client is made by the short form. */
    begin_object(32, CLIENT);
    send_escape(control_file, 0x2b, "NV_ESC_RM_ALLOC");
    log_keys("class=%#x", CLIENT);

    /* No driver uses this size, so nothing in it may be believed. */
    begin_object(64, VIDEO_MEMORY);
    send_escape(control_file, 0x2b, "NV_ESC_RM_ALLOC");

    rm_control(0x2080200a, RM_UNSUPPORTED);
    begin_request(16);
    send_request(uvm_file, 0x30000001, "UVM_INITIALIZE");
}

void driver_add_card(unsigned card) {
    char name[16];
    snprintf(name, sizeof name, "nvidia%u", card);
    begin_request(4);
    put32(0, control_file);
    send_escape(open_shared(name, 0), 201, "NV_ESC_REGISTER_FD");
    rm_control(0x20801303, RM_OK);
    uvm_for_card(37, "UVM_REGISTER_GPU", 40, card);
}

void driver_make_context(unsigned card) {
    uvm_for_card(25, "UVM_REGISTER_GPU_VASPACE", 32, card);
    rm_alloc(CONTEXT_SHARE, 0, RM_OK);
    for (int channel = 0; channel < CHANNELS; channel++) {
        rm_alloc(CHANNEL, 0, RM_OK);
        uvm_for_card(27, "UVM_REGISTER_CHANNEL", 56, card);
    }
    rm_control(0xa06c0101, RM_OK);
}

void driver_refuse_context(void) { rm_alloc(CHANNEL_GROUP, 0, RM_IN_USE); }

void driver_destroy_context(unsigned card) {
    for (int channel = 0; channel < CHANNELS; channel++) {
        begin_request(branch() >= 590 ? 12 : 28);
        if (branch() < 590) card_uuid(card, arguments);
        send_request(uvm_file, 28, "UVM_UNREGISTER_CHANNEL");
        driver_free();
    }
    uvm_for_card(26, "UVM_UNREGISTER_GPU_VASPACE", 20, card);
    driver_free();
}

void driver_allocate(uint64_t bytes, uint32_t status) { rm_alloc(VIDEO_MEMORY, bytes, status); }

void driver_pin(void *address, uint64_t bytes) {
    begin_object(56, USER_PAGES);
    put64(24, (uint64_t)address);
    put64(32, bytes - 1);
    send_escape(control_file, 0x27, "NV_ESC_RM_ALLOC_MEMORY");
    log_keys("class=%#x", USER_PAGES);
    log_bytes(bytes);
}

void driver_free(void) {
    begin_request(16);
    send_escape(control_file, 0x29, "NV_ESC_RM_FREE");
}

static void heap_control(uint32_t function, uint64_t bytes) {
    begin_request(184);
    put32(8, function);
    put64(88, bytes);
    send_escape(control_file, 0x4a, "NV_ESC_RM_VID_HEAP_CONTROL");
    if (bytes) log_bytes(bytes);
}

void driver_grow_heap(uint64_t bytes) { heap_control(2, bytes); }

void driver_shrink_heap(void) { heap_control(3, 0); }

void driver_reserve(void *address, uint64_t bytes) {
    uvm_for_range(73, "UVM_CREATE_EXTERNAL_RANGE", 24, address, bytes);
}

void driver_map(void *address, uint64_t bytes) {
    driver_reserve(address, bytes);
    uvm_for_range(33, "UVM_MAP_EXTERNAL_ALLOCATION", branch() >= 550 ? 9264 : 1200, address, bytes);
}

void driver_unmap(void *address, uint64_t bytes) {
    uvm_for_range(34, "UVM_FREE", branch() >= 590 ? 16 : 24, address, bytes);
}
