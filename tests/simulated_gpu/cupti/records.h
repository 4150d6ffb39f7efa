/* Activity records, with the offsets and sizes of CUDA 12.9. The fields left out read 0. */
#pragma once

#include <stdint.h>

/* CUpti_ActivityKind. */
enum kind {
    COPY_RECORD = 1,
    MEMSET_RECORD = 2,
    SERIAL_KERNEL_RECORD = 3,
    DRIVER_RECORD = 4,
    RUNTIME_RECORD = 5,
    DEVICE_RECORD = 8,
    KERNEL_RECORD = 10,
    OVERHEAD_RECORD = 17,
    PEER_COPY_RECORD = 22,
    LINK_RECORD = 39,
};

/* Every record of an operation has its start here, and then its end. */
enum { TIMES_OFFSET = 16 };

struct kernel_record {
    uint32_t kind, settings[3];
    uint64_t start, end, completed;
    uint32_t device, context, stream, grid[3], block[3], memory[4], correlation;
    uint64_t grid_id;
    const char *name;
    uint64_t launch_details[4], graph_node;
    uint32_t shared_limit, graph, rest[12];
};

struct copy_record {
    uint32_t kind;
    uint8_t direction, from, to, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation, unused[4];
    uint64_t graph_node;
    uint32_t graph, rest[5];
};

struct peer_copy_record {
    uint32_t kind;
    uint8_t direction, from, to, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, from_device, from_context, to_device, to_context, correlation;
    uint64_t reserved, graph_node;
    uint32_t graph, rest[3];
};

struct memset_record {
    uint32_t kind, value;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation, unused[4];
    uint64_t graph_node;
    uint32_t graph, rest[3];
};

struct call_record {
    uint32_t kind, id;
    uint64_t start, end;
    uint32_t pid, thread, correlation, status;
};

/* Links a call to an id of the client's. */
struct link_record {
    uint32_t kind, external_kind;
    uint64_t external_id;
    uint32_t correlation, reserved;
};

struct device_record {
    uint32_t kind, flags;
    uint64_t bandwidth, bytes;
    uint32_t limits[22], id, has_ecc;
    uint8_t uuid[16];
    const char *name;
    uint8_t is_visible, is_mig, reserved[6];
    uint32_t gpu_instance, compute_instance;
    uint8_t mig_uuid[16];
    uint32_t rest[2];
};
