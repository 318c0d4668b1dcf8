use memwhy_record::Frame;

pub fn copies<'f>(mut frames: impl Iterator<Item = &'f Frame>) -> Option<&'static str> {
    frames.any(|frame| frame.file.contains("/gunicorn/")).then_some(
        "Start gunicorn with `--preload`, which loads the application once, before the workers are forked. CUDA must not be \
         started until after the fork.",
    )
}
