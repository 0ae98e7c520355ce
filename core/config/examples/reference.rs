//! Prints `docs/settings.md`.

fn main() {
    print!("{}", ottla_config::reference_page());
}
