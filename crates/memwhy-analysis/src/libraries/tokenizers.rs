use memwhy_record::Frame;

use super::{Advice, Chain, find};

fn advice() -> Option<Advice> {
    Advice::new(
        "For each text, a fast tokenizer keeps an `Encoding` beside the ids, with every token's string and offsets, padding \
         included. That is some ten times the size of the ids.",
        "Keep only the ids and masks, as `dict(tokenizer(texts))` does. Tokenize a thousand texts at a time, so that the \
         encodings never all exist at once.",
    )
}

pub fn advise(chain: &Chain) -> Option<Advice> {
    let batch = find(chain, "transformers.tokenization_utils_base.BatchEncoding");
    let has_encodings = batch.is_some_and(|batch| batch.children().any(|child| child.is_attribute("_encodings")));
    (has_encodings || find(chain, "tokenizers.Encoding").is_some()).then(advice)?
}

pub fn call<'f>(mut frames: impl Iterator<Item = &'f Frame>) -> Option<Advice> {
    frames
        .any(|frame| frame.file.contains("/transformers/tokenization_utils") && frame.function.contains("encode"))
        .then(advice)?
}
