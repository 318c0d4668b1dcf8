/// Answers a call of the Python package
#[derive(clap::Args)]

pub struct Arguments {}

pub fn main(_: Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("this command is not built yet")
}
