//! Choosing cases, and running them on several threads.

use crate::case::{Case, Cases};
use crate::report::{Failure, Report, Route};
use crate::sample::Sample;
use crate::trial::{self, Outcome};
use crate::{ops, scenarios};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{sync::Arc, thread};
use tensorport_core::{DType, Error, Request, Result};
use tensorport_runtime::Device;

/// The settings of a run. By default it has every case but the multi-gigabyte ones.
///
/// A case is named `op/dtype/label`, such as `matmul/bf16/transposed`.
///
/// ```
/// use tensorport_conformance::Suite;
/// use tensorport_ndarray as _;
/// use tensorport_runtime::{DType, Device};
///
/// let suite = Suite::new().ops(["neg", "softmax"]).dtypes([DType::F32]).cases(["*/flipped"]);
/// let report = suite.run(&Device::open("ndarray")?)?;
/// assert_eq!((report.passed, report.failed), (2, 0));
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Default, derive_more::Debug, derive_setters::Setters)]
pub struct Suite {
    #[setters(skip)]
    ops: Vec<String>,
    #[setters(skip)]
    dtypes: Vec<DType>,
    #[setters(skip)]
    patterns: Vec<String>,
    /// Chooses the random cases, and the inputs of all. Another release may draw others.
    seed: u64,
    /// Adds the cases that need gigabytes of memory or minutes of time. They run one at a time.
    large: bool,
    /// Leaves out the rarer dtypes unless they are named, and tries layouts only with f32. It suits a
    /// device that is slow to compile kernels, while its plugin is being written.
    quick: bool,
    /// Runs only this part of the cases that the other settings choose.
    sample: Sample,
    /// How many cases run at once. The default, 0, is one for each core.
    threads: usize,
    #[debug(skip)]
    #[setters(skip)]
    progress: Option<Arc<dyn Fn(usize, usize) + Send + Sync>>,
}

impl Suite {
    /// The default run, with seed 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// The default run, changed by the environment.
    ///
    /// `TENSORPORT_OP`, `TENSORPORT_DTYPE` and `TENSORPORT_CASE` are comma-separated lists,
    /// `TENSORPORT_SEED` is a number, `TENSORPORT_LARGE` and `TENSORPORT_QUICK` are 0 or 1, and
    /// `TENSORPORT_SAMPLE` is a [`Sample`].
    pub fn from_env() -> Result<Self> {
        let number = |name: &'static str| match list_variable(name).first() {
            Some(text) => text
                .parse::<u64>()
                .map_err(|error| Error::parse(name, text, error)),
            None => Ok(0),
        };
        let dtypes = list_variable("TENSORPORT_DTYPE");
        Ok(Self::new()
            .ops(list_variable("TENSORPORT_OP"))
            .dtypes(
                dtypes
                    .iter()
                    .map(|name| name.parse())
                    .collect::<Result<Vec<_>>>()?,
            )
            .cases(list_variable("TENSORPORT_CASE"))
            .seed(number("TENSORPORT_SEED")?)
            .sample(Sample::from_env()?)
            .large(number("TENSORPORT_LARGE")? != 0)
            .quick(number("TENSORPORT_QUICK")? != 0))
    }

    /// Runs only these ops, named as in the report. With none, it runs all.
    pub fn ops(self, ops: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            ops: ops.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Runs only the cases of these dtypes. With none, it runs all.
    pub fn dtypes(self, dtypes: impl IntoIterator<Item = DType>) -> Self {
        Self {
            dtypes: dtypes.into_iter().collect(),
            ..self
        }
    }

    /// Runs only the cases whose whole name matches a pattern, in which `*` stands for any text.
    /// With none, it runs all.
    pub fn cases(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            patterns: patterns.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Calls `progress(done, total)` after each case, from one thread at a time.
    pub fn on_progress(self, progress: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self {
            progress: Some(Arc::new(progress)),
            ..self
        }
    }

    /// Runs the chosen cases. If `device` is strict, any trip to the host fails its case.
    ///
    /// Wrong answers are in the report. The error is for settings that choose no case.
    pub fn run(&self, device: &Device) -> Result<Report> {
        let cases = self.choose()?;
        let outcomes = Mutex::new(Vec::new());
        let work = |queue: &[(usize, &Case)], next: &AtomicUsize| {
            while let Some(&(number, case)) = queue.get(next.fetch_add(1, Relaxed)) {
                let outcome = trial::run(case, device, self.seed);
                let mut outcomes = outcomes.lock();
                outcomes.push((number, outcome));
                self.progress
                    .iter()
                    .for_each(|progress| progress(outcomes.len(), cases.len()));
            }
        };
        let (large, small): (Vec<_>, Vec<_>) = cases.iter().enumerate().partition(|c| c.1.large);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = if self.threads == 0 {
            cores
        } else {
            self.threads
        };
        let next = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 1..threads.min(small.len()) {
                // If a thread cannot start, the others take its share.
                let _ = thread::Builder::new().spawn_scoped(scope, || work(&small, &next));
            }
            work(&small, &next);
        });
        work(&large, &AtomicUsize::new(0));

        let mut outcomes = outcomes.into_inner();
        outcomes.sort_by_key(|&(number, _)| number);
        let mut report = Report {
            device: device.to_string(),
            seed: self.seed,
            ..Report::default()
        };
        for (case, (_, outcome)) in cases.iter().zip(outcomes) {
            record(&mut report, case, outcome);
        }
        Ok(report)
    }

    /// Every distinct request that the chosen cases make of `reference`, in a stable order.
    ///
    /// With these, a plugin can build its kernels for hardware that is not present. A `reference`
    /// that declines composites also gives the requests of their decompositions.
    pub fn requests(&self, reference: &Device) -> Result<Vec<Request>> {
        let (mut requests, mut seen) = (Vec::new(), HashSet::new());
        for case in self.choose()? {
            let made = trial::requests(&case, reference, self.seed)?;
            requests.extend(
                made.into_iter()
                    .filter(|request| seen.insert(request.clone())),
            );
        }
        Ok(requests)
    }

    fn choose(&self) -> Result<Vec<Case>> {
        let mut cases = all_cases(self.seed);
        if let Some(unknown) = self
            .ops
            .iter()
            .find(|op| cases.iter().all(|case| case.op != *op))
        {
            // An error has no room for all the ops, so it lists those nearest in the alphabet.
            let known = Vec::from_iter(BTreeSet::from_iter(cases.iter().map(|case| case.op)));
            let first = known
                .partition_point(|op| *op < unknown.as_str())
                .saturating_sub(8);
            let near = Vec::from_iter(known.into_iter().skip(first).take(16));
            let reason = format!("the ops with the nearest names are {}", near.join(", "));
            return Err(Error::parse("op", unknown, reason));
        }
        cases.retain(|case| {
            (self.large || !case.large)
                && (!self.quick || case.is_quick(&self.dtypes))
                && (self.ops.is_empty() || self.ops.iter().any(|op| op == case.op))
                && (self.dtypes.is_empty() || self.dtypes.contains(&case.dtype))
                && (self.patterns.is_empty()
                    || self.patterns.iter().any(|p| matches(p, &case.name)))
        });
        let is_unused = |pattern: &&String| !cases.iter().any(|case| matches(pattern, &case.name));
        let unused = self
            .patterns
            .iter()
            .find(is_unused)
            .map(|pattern| format!("`{pattern}`"));
        if let Some(what) = unused.or(cases.is_empty().then(|| "those ops and dtypes".into())) {
            let reason = format!("no case matches {what}; cases are named `op/dtype/label`");
            return Err(Error::invalid_argument("conformance", reason));
        }
        self.sample.retain(&mut cases);
        Ok(cases)
    }
}

pub(crate) fn all_cases(seed: u64) -> Vec<Case> {
    let mut cases = Cases::default();
    ops::add(&mut cases);
    scenarios::add(&mut cases, seed);
    cases.0
}

fn record(report: &mut Report, case: &Case, outcome: Outcome) {
    let name = case.name.clone();
    match outcome {
        Outcome::Passed(route, unclaimed) => {
            report.count(case.op, route);
            for reason in unclaimed {
                *report.unclaimed_reasons.entry(reason).or_default() += 1;
            }
        }
        Outcome::Skipped(reason) => drop(report.skipped.insert(name, reason)),
        Outcome::Failed(message) => {
            let Report { device, seed, .. } = &report;
            let mut command =
                format!("tensorport check --device {device} --case {name} --seed {seed}");
            let mut environment = format!("TENSORPORT_CASE={name} TENSORPORT_SEED={seed}");
            if case.large {
                command += " --large";
                environment += " TENSORPORT_LARGE=1";
            }
            let call = case.body.to_string();
            report.failures.push(Failure {
                case: name,
                call,
                message,
                command,
                environment,
            });
            report.count(case.op, Route::Wrong);
        }
    }
}

/// The items of a comma-separated environment variable.
pub(crate) fn list_variable(name: &str) -> Vec<String> {
    let text = std::env::var(name).unwrap_or_default();
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(Into::into)
        .collect()
}

/// Whether `name` fits `pattern`, in which `*` stands for anything.
#[doc(hidden)]
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let Some(tail) = name.strip_prefix(prefix) else {
        return false;
    };
    (0..=tail.len()).any(|start| tail.get(start..).is_some_and(|tail| matches(rest, tail)))
}
