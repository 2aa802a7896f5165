//! Starts the binary as several ranks, and tests how such a job ends.

use std::{
    fs,
    io::Read,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use crate::support::{Run, kerncast};

/// One job with a rank for each run, in order. Each keeps its own arguments and environment.
pub fn mpirun(ranks: impl IntoIterator<Item = Run>) -> Run {
    let mut job = Command::new("mpirun");
    // MPICH then ends a job that hangs, so that its test fails.
    job.env("MPIEXEC_TIMEOUT", "900").stdin(Stdio::null());
    for (rank, Run(command)) in ranks.into_iter().enumerate() {
        job.args((rank > 0).then_some(":")).args(["-n", "1", "env"]);
        for (name, value) in command.get_envs() {
            job.arg([name, value.unwrap()].join("=".as_ref()));
        }
        job.arg(command.get_program()).args(command.get_args());
    }
    Run(job)
}

/// A job that goes on while the test does. It does not outlive the test.
pub struct Job {
    pub launcher: Child,
}

fn descendants(process: u32) -> Vec<u32> {
    let parent_of = |id: u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse::<u32>().ok()
    };
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children = all.filter(|&id| parent_of(id) == Some(process));
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// `name` is such as `TERM`. Says whether the process was there.
pub fn signal(process: u32, name: &str) -> bool {
    Command::new("sh").arg("-c").arg(format!("kill -{name} {process}")).output().unwrap().status.success()
}

impl Job {
    pub fn start(mut run: Run) -> Self {
        Self { launcher: run.0.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap() }
    }

    /// Panics if the job ends first.
    pub fn wait_until(&mut self, mut is_ready: impl FnMut() -> bool) {
        while !is_ready() {
            assert!(self.launcher.try_wait().unwrap().is_none(), "it has ended: {:?}", self.end());
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// The id of a rank's process.
    pub fn process_of(&self, rank: usize) -> u32 {
        let marks = ["PMI_RANK", "OMPI_COMM_WORLD_RANK"].map(|name| format!("{name}={rank}"));
        let has_mark = |id: &u32| {
            let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
            String::from_utf8_lossy(&environment).split('\0').any(|entry| marks.iter().any(|mark| mark == entry))
        };
        descendants(self.launcher.id()).into_iter().find(has_mark).unwrap()
    }

    /// Waits for it, and gives what it printed: stderr, and then stdout, where MPICH reports a death.
    pub fn end(&mut self) -> (ExitStatus, String) {
        let mut said = String::new();
        self.launcher.stderr.as_mut().unwrap().read_to_string(&mut said).unwrap();
        self.launcher.stdout.as_mut().unwrap().read_to_string(&mut said).unwrap();
        (self.launcher.wait().unwrap(), said)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Ok(None) = self.launcher.try_wait() {
            for process in descendants(self.launcher.id()) {
                signal(process, "KILL");
            }
            self.launcher.kill().ok();
            self.launcher.wait().ok();
        }
    }
}

fn without_a_model() -> Run {
    kerncast("train /no/model --data data -o run")
}

#[test]
#[ignore = "needs MPI"]
fn an_error_ends_the_job_and_names_its_rank() {
    mpirun([without_a_model(), without_a_model()]).fails(&["error: on rank ", " of 2: /no/model"]);
}

#[test]
#[ignore = "needs MPI"]
fn a_rank_that_cannot_join_leaves_no_other_waiting() {
    for (stray, cause) in [
        (without_a_model().words("--stray"), "unexpected argument '--stray'"),
        (without_a_model().env("MPICC", "/no/mpicc"), "needs MPI's compiler"),
    ] {
        let (status, said) = Job::start(mpirun([without_a_model(), stray])).end();
        assert!(!status.success() && said.contains(cause) && !said.contains("not all ranks"), "{said}");
    }
}
