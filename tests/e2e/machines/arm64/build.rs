//! Builds the simulated GPU and the workloads' libraries for arm64, and puts them into a root folder.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::{machines::image::Image, support::*};

const SIGNED: &str = "-mbranch-protection=standard";

pub struct Parts<'a> {
    scene: &'a Scene,
    gpuprof: PathBuf,
}

fn given(variable: &str) -> Option<PathBuf> {
    let path = env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        skip(&format!("{variable} is not set; run `cargo xtask test --long`"));
    }
    path
}

impl<'a> Parts<'a> {
    pub fn build(scene: &'a Scene) -> Option<Self> {
        let gpuprof = given("GPUPROF_ARM64")?;
        let cc = given("GPUPROF_ARM64_CC")?;
        for options in [&["driver"][..], &["--cupti", "driver"]] {
            let mut build = scene.command("sh");
            build.arg(source("tests/simulated_gpu/build.sh")).args(options).arg(SIGNED);
            Running::start(build.env("CC", &cc)).succeed();
        }

        fs::create_dir(scene.path("built")).unwrap();
        let library = |file: &str, name: &str, flags: &[&str]| {
            let mut build = scene.command(&cc);
            build.args(["-O2", "-shared", "-fPIC", "-pthread", "-o", &format!("built/{name}")]);
            Running::start(build.arg(source("tests/workloads").join(file)).args(flags)).succeed();
        };
        library("layers.c", "liblayers.so", &[SIGNED]);
        library("layers.c", "bare.so", &["-fomit-frame-pointer"]);
        let linked = ["-Wl,-rpath,$ORIGIN,--no-as-needed", "driver/libcuda.so.1", SIGNED];
        let named = ["-Wl,-soname,libcudart.so.13"];
        library("runtime.c", "libcudart.so.13", &[&linked[..], &named].concat());
        library("stubs.c", "libmodel.so", &[&linked[..], &["built/libcudart.so.13"]].concat());

        // The older headers include this one and use nothing of it, and the cross compiler has none.
        fs::write(scene.path("crypt.h"), "").unwrap();
        for version in VERSIONS {
            let headers = tool(&format!("python{version}/include"))?;
            let mut folders = fs::read_dir(headers).unwrap().map(|entry| entry.unwrap().path());
            let headers = folders.find(|folder| folder.join("Python.h").exists()).unwrap();
            for (cc, name) in [(Path::new("cc"), "own-offsets"), (&cc, "built/offsets")] {
                let mut build = scene.command(cc);
                build.arg(source("tests/interpreters/offsets.c")).args(["-I.", "-I"]).arg(&headers);
                Running::start(build.args(["-o", &format!("{name}-{version}")])).succeed();
            }
        }
        Some(Self { scene, gpuprof })
    }

    /// `root` is a folder of Debian's packages among the tools.
    pub fn image(&self, root: &str) -> Option<PathBuf> {
        let image = Image::new(self.scene, root);
        let packages = tool(root)?;
        image.copy(&packages, ".");
        // Newer packages leave it to the system to make these.
        for folder in ["bin", "lib"].into_iter().filter(|folder| !packages.join(folder).exists()) {
            image.link(&Path::new("usr").join(folder), folder);
        }
        image.link(Path::new("bin/busybox"), "busybox");
        let programs = fs::read_dir(packages.join("usr/bin")).unwrap();
        let mut names = programs.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let python = names.find(|name| name.starts_with("python3.")).unwrap();
        image.link(&Path::new("/usr/bin").join(python), "programs/python3");
        image.copy(&self.gpuprof, "programs/gpuprof");
        for folder in ["driver", "built"] {
            image.copy(&self.scene.path(folder), folder);
        }
        Some(image.pack())
    }
}
