//! Names for the requests to NVIDIA's kernel driver.

/// The type byte of requests to the resource manager.
const RESOURCE_MANAGER: u32 = b'F' as u32;

/// By the low byte of the request, each to be prefixed with `NV_ESC_`.
const ESCAPES: &[(u32, &str)] = &[
    (0x27, "RM_ALLOC_MEMORY"),
    (0x28, "RM_ALLOC_OBJECT"),
    (0x29, "RM_FREE"),
    (0x2a, "RM_CONTROL"),
    (0x2b, "RM_ALLOC"),
    (0x34, "RM_DUP_OBJECT"),
    (0x35, "RM_SHARE"),
    (0x39, "RM_I2C_ACCESS"),
    (0x41, "RM_IDLE_CHANNELS"),
    (0x4a, "RM_VID_HEAP_CONTROL"),
    (0x4d, "RM_ACCESS_REGISTRY"),
    (0x4e, "RM_MAP_MEMORY"),
    (0x4f, "RM_UNMAP_MEMORY"),
    (0x52, "RM_GET_EVENT_DATA"),
    (0x54, "RM_ALLOC_CONTEXT_DMA2"),
    (0x56, "RM_ADD_VBLANK_CALLBACK"),
    (0x57, "RM_MAP_MEMORY_DMA"),
    (0x58, "RM_UNMAP_MEMORY_DMA"),
    (0x59, "RM_BIND_CONTEXT_DMA"),
    (0x5c, "RM_EXPORT_OBJECT_TO_FD"),
    (0x5d, "RM_IMPORT_OBJECT_FROM_FD"),
    (0x5e, "RM_UPDATE_DEVICE_MAPPING_INFO"),
    (0x5f, "RM_LOCKLESS_DIAGNOSTIC"),
    (200, "CARD_INFO"),
    (201, "REGISTER_FD"),
    (206, "ALLOC_OS_EVENT"),
    (207, "FREE_OS_EVENT"),
    (209, "STATUS_CODE"),
    (210, "CHECK_VERSION_STR"),
    (211, "IOCTL_XFER_CMD"),
    (212, "ATTACH_GPUS_TO_FD"),
    (213, "QUERY_DEVICE_INTR"),
    (214, "SYS_PARAMS"),
    (215, "NUMA_INFO"),
    (216, "SET_NUMA_STATUS"),
    (217, "EXPORT_TO_DMABUF_FD"),
    (218, "WAIT_OPEN_COMPLETE"),
];

/// By the whole request, each to be prefixed with `UVM_`.
const UNIFIED_MEMORY: &[(u32, &str)] = &[
    (0x3000_0001, "INITIALIZE"),
    (0x3000_0002, "DEINITIALIZE"),
    (23, "CREATE_RANGE_GROUP"),
    (24, "DESTROY_RANGE_GROUP"),
    (25, "REGISTER_GPU_VASPACE"),
    (26, "UNREGISTER_GPU_VASPACE"),
    (27, "REGISTER_CHANNEL"),
    (28, "UNREGISTER_CHANNEL"),
    (29, "ENABLE_PEER_ACCESS"),
    (30, "DISABLE_PEER_ACCESS"),
    (31, "SET_RANGE_GROUP"),
    (33, "MAP_EXTERNAL_ALLOCATION"),
    (34, "FREE"),
    (35, "MEM_MAP"),
    (37, "REGISTER_GPU"),
    (38, "UNREGISTER_GPU"),
    (39, "PAGEABLE_MEM_ACCESS"),
    (40, "PREVENT_MIGRATION_RANGE_GROUPS"),
    (41, "ALLOW_MIGRATION_RANGE_GROUPS"),
    (42, "SET_PREFERRED_LOCATION"),
    (43, "UNSET_PREFERRED_LOCATION"),
    (44, "ENABLE_READ_DUPLICATION"),
    (45, "DISABLE_READ_DUPLICATION"),
    (46, "SET_ACCESSED_BY"),
    (47, "UNSET_ACCESSED_BY"),
    (51, "MIGRATE"),
    (53, "MIGRATE_RANGE_GROUP"),
    (65, "MAP_DYNAMIC_PARALLELISM_REGION"),
    (66, "UNMAP_EXTERNAL"),
    (68, "ALLOC_SEMAPHORE_POOL"),
    (69, "CLEAN_UP_ZOMBIE_RESOURCES"),
    (70, "PAGEABLE_MEM_ACCESS_ON_GPU"),
    (71, "POPULATE_PAGEABLE"),
    (72, "VALIDATE_VA_RANGE"),
    (73, "CREATE_EXTERNAL_RANGE"),
    (74, "MAP_EXTERNAL_SPARSE"),
    (75, "MM_INITIALIZE"),
    (78, "ALLOC_DEVICE_P2P"),
    (79, "CLEAR_ALL_ACCESS_COUNTERS"),
    (80, "DISCARD"),
];

/// Names a request by the name of its file. `None` if that file is not one of the driver's.
pub fn ioctl_name(file: &str, request: u32) -> Option<String> {
    let find = |table: &[(u32, &str)], prefix, number| {
        let (_, name) = table.iter().find(|row| row.0 == number)?;
        Some(format!("{prefix}{name}"))
    };
    let family = file.trim_end_matches(|last: char| last.is_ascii_digit());
    let name = match family {
        "nvidia" if family == file => return None,
        "nvidia" | "nvidiactl" => find(ESCAPES, "NV_ESC_", request & 0xff)
            .filter(|_| request >> 8 & 0xff == RESOURCE_MANAGER),
        "nvidia-uvm" | "nvidia-uvm-tools" => find(UNIFIED_MEMORY, "UVM_", request),
        "nvidia-modeset" | "nvidia-cap" | "nvidia-nvlink" | "nvidia-nvswitch"
        | "nvidia-nvswitchctl" => None,
        _ => return None,
    };
    Some(name.unwrap_or_else(|| format!("{file} {request:#x}")))
}

#[cfg(test)]
mod tests {
    use super::ioctl_name;

    #[test]
    fn the_file_decides_what_a_request_means() {
        assert_eq!(ioctl_name("nvidia12", 0xc030_462b).unwrap(), "NV_ESC_RM_ALLOC");
        assert_eq!(ioctl_name("nvidia-uvm", 0x2b).unwrap(), "UVM_UNSET_PREFERRED_LOCATION");
        assert_eq!(ioctl_name("nvidiactl", 0x542b).unwrap(), "nvidiactl 0x542b");
        assert_eq!(ioctl_name("nvidia_smi.py", 0x5401), None);
        assert_eq!(ioctl_name("nvidia", 0x5401), None);
    }
}
