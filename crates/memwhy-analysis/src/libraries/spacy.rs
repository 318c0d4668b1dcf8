use super::{Advice, Chain, find};

pub fn advise(chain: &Chain) -> Option<Advice> {
    find(chain, "spacy.vocab.Vocab").or_else(|| find(chain, "spacy.language.Language"))?;
    Advice::new(
        "A spaCy pipeline adds each new word to its vocabulary, and keeps it for good.",
        "Process each text inside `with nlp.memory_zone():` (spaCy 3.8 and later), and take what you need out of the `Doc` before \
         the block ends. With an older spaCy, load the pipeline again now and then.",
    )
}
