use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::eventually;

pub(crate) const HINT: &str = "run the tests with scripts/test, which installs and starts servers";

/// A server's process, stopped on drop.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
    stop_signal: &'static str,
}

impl Process {
    /// Runs `command` with its output in a log in `folder`.
    pub fn spawn(command: &mut Command, folder: &Path, stop_signal: &'static str) -> Self {
        let log = folder.join("log");
        let output = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let child = command.spawn().unwrap_or_else(|error| cannot_run(command, error));
        Self { child, log, stop_signal }
    }

    /// Waits for `answers`, and fails with the server's log if it exits first.
    pub async fn ready(&mut self, name: &str, answers: impl AsyncFn() -> bool) {
        eventually(&format!("{name} starts"), async || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("{name} ended with {status}:\n{}", fs::read_to_string(&self.log).unwrap());
            }
            answers().await
        })
        .await;
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.child.id())]));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal(self.stop_signal);
            let _ = self.child.wait();
        }
    }
}

/// Runs a short command to its end and returns what it printed.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| cannot_run(command, error));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn cannot_run(command: &Command, error: std::io::Error) -> ! {
    panic!("cannot run {:?}: {error}; {HINT}", command.get_program())
}

/// A temporary folder for a server that refuses to run as root.
#[derive(Debug)]
pub(crate) struct UnprivilegedFolder {
    folder: TempDir,
    /// The user and group to switch to, when the tests run as root.
    owner: Option<(u32, u32)>,
}

impl UnprivilegedFolder {
    pub fn new() -> Self {
        let id = |args: &[&str]| run(Command::new("id").args(args)).parse::<u32>().unwrap();
        let owner = (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])));
        // Root's own TMPDIR may be closed to other users.
        let folder = TempDir::with_prefix_in("larder-", "/tmp").unwrap();
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(&folder, Some(user), Some(group)).unwrap();
        }
        Self { folder, owner }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A command that runs in this folder as its owner.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).env("LC_ALL", "C");
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }
}
