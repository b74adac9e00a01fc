//! Things that a test may need and a machine may lack.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use bench_core::os::host;

#[derive(Clone, Copy)]
pub enum Need {
    /// UCX 1.13 with its headers, under the prefix in `PUTGET_TEST_UCX_OLD`.
    UcxOld,
    /// UCX 1.18, whose default fence flushes, under the prefix in `PUTGET_TEST_UCX_MIDDLE`.
    UcxMiddle,
    /// UCX 1.22 with its headers, under the prefix in `PUTGET_TEST_UCX_NEW`.
    UcxNew,
    /// libfabric 1.17 with its headers, under the prefix in `PUTGET_TEST_FABRIC_OLD`. `FabricNew` is
    /// libfabric 2.6, under `PUTGET_TEST_FABRIC_NEW`.
    FabricOld,
    FabricNew,
    /// Mercury 2.4 with its headers, under the prefix in `PUTGET_TEST_MERCURY`, or else in
    /// /usr/local.
    Mercury,
    /// NIXL's wheel, unpacked in the folder in `PUTGET_TEST_NIXL_WHEEL`.
    Nixl,
    /// rdma-core's headers, under the prefix in `PUTGET_TEST_RDMA_CORE`.
    RdmaCore,
    /// What ci/soft-roce-guest needs.
    Guest,
    /// The system's library for this back end.
    Backend(&'static str),
    Gpu,
    /// A C++ compiler, for the stand-in driver and the layout checks.
    Compiler,
    HugePages,
    TwoCores,
    /// `script`, which gives a program a terminal.
    Terminal,
    /// A program on the PATH.
    Program(&'static str),
    /// Permission to create network namespaces.
    Namespaces,
    /// Third-party data that may not be copied into the repository. It is in a folder of `shared`,
    /// next to the checkout.
    Shared(&'static str),
}

fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(name).is_file())
}

impl Need {
    pub fn name(self) -> &'static str {
        match self {
            Self::UcxOld => "ucx-old",
            Self::UcxMiddle => "ucx-middle",
            Self::UcxNew => "ucx-new",
            Self::FabricOld => "fabric-old",
            Self::FabricNew => "fabric-new",
            Self::Mercury => "mercury",
            Self::Nixl => "nixl-wheel",
            Self::RdmaCore => "rdma-core",
            Self::Guest => "guest",
            Self::Backend(name) | Self::Program(name) | Self::Shared(name) => name,
            Self::Namespaces => "namespaces",
            Self::Gpu => "gpu",
            Self::Compiler => "compiler",
            Self::HugePages => "huge-pages",
            Self::TwoCores => "two-cores",
            Self::Terminal => "terminal",
        }
    }

    pub fn is_met(self) -> bool {
        static LIST: LazyLock<String> = LazyLock::new(|| super::putget("list").output().stdout);
        match self {
            Self::UcxOld
            | Self::UcxMiddle
            | Self::UcxNew
            | Self::FabricOld
            | Self::FabricNew
            | Self::Mercury
            | Self::Nixl
            | Self::RdmaCore => self.find_library().is_some(),
            Self::Guest => std::env::var_os("PUTGET_TEST_GUEST").is_some(),
            Self::Backend(name) => {
                let mut lines =
                    LIST.lines().skip_while(|line| !line.starts_with(&format!("  {name} ")));
                lines.nth(1).is_some_and(|line| line.trim_start().starts_with("found"))
            }
            Self::Gpu => Self::Backend("cuda").is_met(),
            Self::Compiler => has_program("c++"),
            Self::HugePages => {
                let free = host::read("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages");
                free.is_some_and(|free| free.parse().is_ok_and(|free: u32| free >= 8))
            }
            Self::TwoCores => {
                std::thread::available_parallelism().is_ok_and(|count| count.get() > 1)
            }
            Self::Terminal => has_program("script"),
            Self::Shared(_) => self.prefix().is_dir(),
            Self::Program(name) => has_program(name),
            Self::Namespaces => {
                let made = Command::new("unshare").args(["--net", "--mount", "true"]).output();
                made.is_ok_and(|made| made.status.success())
            }
        }
    }

    /// The prefix under which a library is installed, or the folder that holds the data.
    pub fn prefix(self) -> PathBuf {
        if let Self::Shared(name) = self {
            return Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(name);
        }
        let variable = format!("PUTGET_TEST_{}", self.name().to_uppercase().replace('-', "_"));
        let usual = if matches!(self, Self::Mercury) { "/usr/local" } else { "/nonexistent" };
        std::env::var_os(variable).map_or(usual.into(), PathBuf::from)
    }

    fn find_library(self) -> Option<String> {
        let file = match self {
            Self::FabricOld | Self::FabricNew => "libfabric.so.1",
            Self::Mercury => "libmercury.so.2",
            Self::Nixl => "libnixl_capi.so",
            Self::RdmaCore => "libibverbs.so.1",
            _ => "libucp.so.0",
        };
        let system = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let folders = ["lib", &system, ".nixl_cu13.mesonpy.libs"];
        let mut paths = folders.iter().map(|folder| self.prefix().join(folder).join(file));
        paths.find(|path| path.exists()).map(|path| path.display().to_string())
    }

    /// The flag that makes other libraries load this one.
    pub fn search_path(self) -> String {
        format!("--env LD_LIBRARY_PATH={}/lib", self.prefix().display())
    }

    /// The flag that selects a library.
    pub fn option(self) -> String {
        format!("--option library={}", self.library())
    }

    pub fn library(self) -> String {
        self.find_library().expect("the test names this need")
    }
}
