//! The `gpuprof` command.

fn main() -> std::process::ExitCode {
    gpuprof::run()
}
