use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// What Larder, and the target `request`, log on this thread until it is dropped.
pub struct Log {
    lines: Lines,
    _installed: (DefaultGuard, Dispatch),
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub fn from_level(level: Level) -> Self {
        let lines = Lines::default();
        let writer = lines.clone();
        let layer = tracing_subscriber::fmt::layer().with_writer(move || writer.clone());
        let ours = Targets::new().with_target("larder", level).with_target("request", level);
        // With one subscriber only, another test's thread could switch a callsite off for all.
        let second = Dispatch::new(tracing_subscriber::registry());
        let installed = tracing_subscriber::registry().with(layer).with(ours).set_default();
        Self { lines, _installed: (installed, second) }
    }

    pub fn warnings() -> Self {
        Self::from_level(Level::WARN)
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.lines.0.lock().clone()).unwrap()
    }

    pub fn count(&self, words: &str) -> usize {
        self.text().lines().filter(|line| line.contains(words)).count()
    }
}

impl io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
