#[global_allocator]
static ALLOCATOR: cuwhy::cli::Allocator = cuwhy::cli::Allocator;

fn main() -> std::process::ExitCode {
    cuwhy::cli::run()
}
