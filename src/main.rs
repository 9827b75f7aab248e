//! The one exit point: an error becomes a message and an exit code.

fn main() {
    let outcome = mongopipe::run(std::env::args_os().skip(1));
    let code = mongopipe::runtime::trace::finish(&outcome);
    // Threads may still be blocked on a pipe or on DNS, and none holds work worth waiting for.
    std::process::exit(code);
}
