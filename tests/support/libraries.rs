//! Builds the shared libraries that tests load into a process. Their sources are next to this file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Compiles `NAME.cpp` into a folder of its own, and returns the library's path.
fn build(name: &str, file_name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    let flags = "-std=c++17 -O2 -fno-builtin -shared -fPIC -pthread -Wall -Werror -Wno-unknown-pragmas -Wl,-Bsymbolic";
    let mut compile = Command::new("c++");
    compile.args(flags.split(' ')).arg(format!("tests/support/{name}.cpp"));
    compile.arg("-o").arg(folder.join(file_name));
    assert!(compile.status().unwrap().success(), "{name}.cpp does not compile");
    folder.join(file_name)
}

/// Builds the stand-in CUDA driver. Returns the flag that makes workers load it.
pub fn stand_in_cuda() -> &'static str {
    static FLAG: LazyLock<String> = LazyLock::new(|| {
        let library = build("stand_in_cuda", "libcuda.so");
        format!("--env LD_LIBRARY_PATH={}", library.parent().unwrap().display())
    });
    &FLAG
}

/// Builds `NAME.cpp`, and returns the assignment that preloads it.
pub fn preload(name: &str) -> String {
    format!("LD_PRELOAD={}", build(name, "preload.so").display())
}
