//! The `memwhy fit` command that measures a step, made from the recorded command line.

use memwhy_record::privacy::REMOVED;
use memwhy_record::{Recording, file_name};
use memwhy_report::{from_folder, shell};

use super::settings::{Dimension, Places};

const PLACEHOLDER: &str = "{}";

/// A sentence on how to find the largest size. It has a command only if that can be pasted as it is.
pub fn how_to_measure(dimension: &Dimension, size: u64, recording: &Recording, trains: bool) -> String {
    let (what, command) = (dimension.name, &recording.start.command);
    let setting = dimension.find(&Places::of(recording), size, trains);
    let is_bare = matches!(&command[..], [.., script, last] if script.ends_with(".py") && *last == size.to_string());
    let word = setting.as_ref().map_or(is_bare.then(|| command.len() - 1), |setting| setting.word);
    if setting.is_none() && word.is_none() {
        return format!(
            "To measure the largest {what} that fits, run your command under `memwhy fit`, with {PLACEHOLDER} for the number in an \
             argument, or with `--set FILE:KEY={PLACEHOLDER}` for one in a config file."
        );
    }
    let in_file =
        setting.and_then(|it| Some(format!("{}:{}=", from_folder(&it.file?, &recording.start.working_folder), it.key)));
    let set = in_file.map_or(String::new(), |key| format!("--set {}{PLACEHOLDER} ", shell::quoted(key)));
    // A word that was not recorded as typed, or that `fit` would take for the size, cannot be given back.
    let is_altered = |word: &String| [REMOVED, PLACEHOLDER, "\u{fffd}"].iter().any(|it| word.contains(it));
    if command.iter().any(is_altered) || command.get(1).is_some_and(|script| script == "-") {
        let how = if set.is_empty() { format!(", with {PLACEHOLDER} for its {what} of {size}") } else { String::new() };
        return format!(
            "To measure the largest {what} that fits, run your command under `{}`{how}.",
            format!("memwhy fit {set}").trim_end()
        );
    }
    let mut words: Vec<String> = command.iter().map(shell::quoted).collect();
    if let Some(word) = word {
        let name = command[word].trim_end_matches(|it: char| it.is_ascii_digit());
        words[word] = if name.is_empty() { String::new() } else { shell::quoted(name) } + PLACEHOLDER;
    }
    let is_script = command.get(1).is_some_and(|word| !word.starts_with('-') || word == "-m");
    let words = match is_script && file_name(&command[0]).starts_with("python") {
        true => words[1..].join(" "),
        false => format!("-- {}", words.join(" ")),
    };
    format!("`memwhy fit {set}{words}` measures the largest {what} that fits.")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command in the advice on a batch of 8, if it has one.
    fn suggested(command: &str) -> Option<String> {
        let mut recording = Recording::default();
        recording.start.command = command.split(' ').map(|word| word.replace('~', " ")).collect();
        let advice = how_to_measure(&crate::step::settings::BATCH, 8, &recording, true);
        let rest = advice.strip_prefix("`memwhy fit ")?;
        Some(rest.split('`').next()?.to_owned())
    }

    #[test]
    fn the_placeholder_goes_where_the_batch_is_given() {
        for (command, expected) in [
            ("python3 train.py --epochs 8 --batch-size 8", "train.py --epochs 8 --batch-size {}"),
            ("python3 -m train data.bs=8", "-m train data.bs={}"),
            ("python3 my~job.py 8", "'my job.py' {}"),
            ("python3 train.py my~data.batch=8", "train.py 'my data.batch='{}"),
            ("python3 t.py --eval_batch 8 --train_batch 8", "t.py --eval_batch 8 --train_batch {}"),
            ("env BATCH=8 torchrun --nproc-per-node 8 t.py", "-- env BATCH={} torchrun --nproc-per-node 8 t.py"),
        ] {
            assert_eq!(suggested(command).as_deref(), Some(expected));
        }
    }

    #[test]
    fn there_is_no_command_unless_it_would_work() {
        for command in [
            "python3 train.py",
            "torchrun --nproc-per-node 8 train.py",
            "python3 train.py --workers 8",
            "python3 train.py --accumulate-grad-batches=8",
            "python3 train.py --batch 8 --options {}",
            "python3 - --batch 8",
            &format!("python3 train.py --batch 8 --key {REMOVED}"),
        ] {
            assert_eq!(suggested(command), None, "{command}");
        }
    }
}
