//! The files that a guest starts with.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use crate::support::*;

/// Copies the files named on stdin into `$0`, each with its libraries.
const BORROW: &str = r#"
set -e
while read -r file; do
    case $file in /*) [ -f "$file" ] || continue ;; *) continue ;; esac
    echo "$file"
    case $file in *.py | *.pyc) ;; *) ldd "$file" 2>/dev/null | grep -o '/[^ ]*' || true ;; esac
done | sort -u | while read -r file; do
    mkdir -p "$0$(dirname "$file")"
    cp -Lp "$file" "$0$file"
done
"#;

pub struct Image<'a> {
    scene: &'a Scene,
    root: PathBuf,
}

impl<'a> Image<'a> {
    /// It still needs `/busybox`, `/driver`, and gpuprof and Python as programs.
    pub fn new(scene: &'a Scene, name: &str) -> Self {
        let image = Self { scene, root: scene.path(name) };
        image.copy(&source("tests/e2e/machines/init.sh"), "init");
        fs::set_permissions(image.root.join("init"), fs::Permissions::from_mode(0o755)).unwrap();
        image.copy(&source("tests/e2e/machines/steps.sh"), "steps.sh");
        for path in ["tests/workloads", "examples/tiny_cuda.py"] {
            image.copy(&source(path), &format!("source/{path}"));
        }
        image
    }

    /// Copies a file, or the contents of a folder.
    pub fn copy(&self, from: &Path, to: &str) {
        let to = self.root.join(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        Running::start(self.scene.command("cp").arg("-RT").arg(from).arg(to)).succeed();
    }

    /// Gives files of this machine the same paths there. `list` has one on each line.
    pub fn borrow(&self, list: &str) {
        let mut copy =
            Running::start(self.scene.command("sh").args(["-c", BORROW]).arg(&self.root));
        copy.send(format!("{list}\n").as_bytes());
        copy.succeed();
    }

    pub fn link(&self, target: &Path, name: &str) {
        let link = self.root.join(name);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(target, link).unwrap();
    }

    pub fn pack(self) -> PathBuf {
        let archive = self.root.with_extension("cpio");
        let mut cpio = self.scene.command("sh");
        cpio.args(["-c", "find . | cpio --quiet --create --format newc > \"$0\""]).arg(&archive);
        Running::start(cpio.current_dir(&self.root)).succeed();
        archive
    }
}
