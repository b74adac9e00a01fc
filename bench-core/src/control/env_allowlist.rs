//! The environment variables that a server accepts from a client. They can only tune a transfer.

const NAMES: &[&str] = &[
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "FI_HMEM",
    "FI_LOG_LEVEL",
    "FI_PROVIDER",
    "FI_UNIVERSE_SIZE",
    "HG_LOG_LEVEL",
    "IBV_FORK_SAFE",
    "MLX5_CQE_SIZE",
    "MLX5_POST_SEND_PREFER_BF",
    "MLX5_SCATTER_TO_CQE",
    "MLX5_SHUT_UP_BF",
    "MLX5_SINGLE_THREADED",
    "NIXL_LOG_LEVEL",
    "NIXL_UCX_SGL_ENABLE",
    "RDMAV_FORK_SAFE",
    "RDMAV_HUGEPAGES_SAFE",
    "UCX_ADAPTIVE_PROGRESS",
    "UCX_ALLOC_PRIO",
    "UCX_ATOMIC_MODE",
    "UCX_BCOPY_THRESH",
    "UCX_FENCE_MODE",
    "UCX_LOG_LEVEL",
    "UCX_NET_DEVICES",
    "UCX_PROTOS",
    "UCX_PROTO_ENABLE",
    "UCX_PROTO_INFO",
    "UCX_SEG_SIZE",
    "UCX_SHM_DEVICES",
    "UCX_TLS",
    "UCX_UNIFIED_MODE",
    "UCX_WARN_UNUSED_ENV_VARS",
    "UCX_ZCOPY_THRESH",
];

/// Each is the prefix of one transport's or one protocol's settings.
const FAMILIES: &[&str] = &[
    "FI_CXI_",
    "FI_EFA_",
    "FI_HMEM_",
    "FI_MR_",
    "FI_OFI_RXM_",
    "FI_SHM_",
    "FI_TCP_",
    "FI_VERBS_",
    "UCX_CMA_",
    "UCX_CUDA_COPY_",
    "UCX_CUDA_IPC_",
    "UCX_DC_",
    "UCX_GDR_COPY_",
    "UCX_IB_",
    "UCX_MAX_",
    "UCX_MEMTYPE_",
    "UCX_MM_",
    "UCX_MULTI_",
    "UCX_RCACHE_",
    "UCX_RC_",
    "UCX_RNDV_",
    "UCX_TCP_",
    "UCX_TM_",
    "UCX_UD_",
    "UCX_ZCOPY_",
];

/// A later version of a library may add variables under these prefixes. A variable that names a file or
/// code to load would probably contain one of these words, so such names are refused.
const DANGEROUS_WORDS: &[&str] = &[
    "CMD", "COMMAND", "DEST", "DIR", "DUMP", "FILE", "LIB", "LIBRARY", "MODULE", "MODULES",
    "PLUGIN",
];

pub fn is_tuning(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let is_dangerous =
        name.ends_with("_PATH") || name.split('_').any(|word| DANGEROUS_WORDS.contains(&word));
    let in_family = FAMILIES.iter().any(|family| name.starts_with(family));
    NAMES.contains(&name) || in_family && is_plain && !is_dangerous
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tuning_passes_and_nothing_that_names_code_or_a_file() {
        let tuning = "UCX_TLS UCX_RNDV_THRESH UCX_RNDV_SCHEME UCX_CUDA_IPC_ENABLE_GET_ZCOPY \
                      UCX_IB_GPU_DIRECT_RDMA UCX_MEMTYPE_CACHE UCX_RC_MLX5_PATH_MTU \
                      FI_MR_CACHE_MONITOR FI_MR_CUDA_CACHE_MONITOR_ENABLED CUDA_VISIBLE_DEVICES";
        tuning.split_whitespace().for_each(|name| assert!(is_tuning(name), "{name}"));
        let others = "LD_PRELOAD LD_LIBRARY_PATH PATH HOME GCONV_PATH UCX_MODULE_DIR UCX_MODULES \
                      UCX_LOG_FILE UCX_GDB_COMMAND UCX_HANDLE_ERRORS UCX_PROTO_INFO_DIR \
                      UCX_POSIX_DIR UCX_MM_DIR UCX_CONFIG_DIR UCX_MEMTRACK_DEST UCX_PLUGIN_PATH \
                      FI_PROVIDER_PATH FI_HOOK FI_VERBS_LIB_PATH MLX5_DEBUG_FILE RDMAV_DRIVERS \
                      IBV_DRIVERS NA_PLUGIN_PATH CUDA_INJECTION64_PATH CUDA_CACHE_PATH ucx_tls \
                      NIXL_PLUGIN_DIR UCX_IB_X=1";
        others.split_whitespace().for_each(|name| assert!(!is_tuning(name), "{name}"));
    }
}
