//! A profiler for running Python programs on NVIDIA GPUs. `docs/architecture.md` is the map.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("gpuprof runs only on x86-64 Linux");

mod analysis;
mod capture;
mod cli;
mod clock;
mod cuda;
mod device;
mod native;
mod output;
mod problem;
mod python;
mod recording;
mod text;

fn main() -> std::process::ExitCode {
    cli::run()
}
